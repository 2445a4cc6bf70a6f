"""What a router does with an instance that prefills and one that decodes."""

import json

TRANSFER_ENV = {
    "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
    "VLLM_NIXL_SIDE_CHANNEL_PORT": "0",
    "UCX_NET_DEVICES": "lo",
    "UCX_TLS": "tcp",
}


def transfer_flags(role="kv_both", policy="fail", **extras):
    config = {"kv_connector": "NixlConnector", "kv_role": role, "kv_load_failure_policy": policy}
    return ["--kv-transfer-config", json.dumps(config | {"kv_connector_extra_config": extras})]


def lease(prefill, request):
    params = {"do_remote_decode": True, "do_remote_prefill": False, "remote_host": None}
    reply = prefill.post(
        "/v1/completions", **request | {"max_tokens": 1}, kv_transfer_params=params
    )
    assert reply.status_code == 200, reply.text
    return reply.json()["kv_transfer_params"]


def hand_over(prefill, decode, request):
    return decode.post("/v1/completions", **request, kv_transfer_params=lease(prefill, request))
