"""An instance that prefills and one that decodes, when things go right and when they do not."""

import contextlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from safetensors.torch import load_file, save_file
from server.load import random_prompt, under_load
from support.adapters import lora_flags, write_adapter
from support.checkpoints import copy_checkpoint, write_checkpoint
from support.ranks import eventually, metric
from support.server import serve
from support.transfer import TRANSFER_ENV, hand_over, lease, transfer_flags

REQUEST = {"prompt": random_prompt(100), "max_tokens": 6, "temperature": 0, "logprobs": 1}


@pytest.fixture(scope="module")
def instance(start):
    def instance(*flags, **config):
        flags = ["--enable-prompt-tokens-details", *transfer_flags(**config), *flags]
        return start(*flags, env=TRANSFER_ENV)

    return instance


@pytest.fixture(scope="module")
def prefill(instance):
    with instance(role="kv_producer") as server:
        yield server


@pytest.fixture(scope="module")
def deep_model(tmp_path_factory):
    sizes = {"num_hidden_layers": 80, "hidden_size": 24, "intermediate_size": 8, "head_dim": 4}
    return write_checkpoint(tmp_path_factory.mktemp("deep"), **sizes)


@pytest.fixture(scope="module")
def expected(tiny):
    return tiny.post("/v1/completions", **REQUEST).json()["choices"]


def cached_tokens(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


def becomes_empty(*servers):
    eventually(lambda: not any(any(metric(one, "kv_cache_usage_perc")) for one in servers))


def decode_with(server, params, **changes):
    return server.post("/v1/completions", **REQUEST | changes, kv_transfer_params=params)


@pytest.mark.parametrize("flags", [[], ["--no-enable-prefix-caching"], ["-dp", 2]])
def test_the_lease_ends_with_the_pull(instance, expected, flags):
    with instance(*flags) as prefill, instance(*flags, role="kv_consumer") as decode:
        for _ in range(2):
            params = lease(prefill, REQUEST)
            assert (params["do_remote_prefill"], params["remote_num_tokens"]) == (True, 192)
            assert sum(metric(prefill, "kv_cache_usage_perc")) > 0
            reply = decode_with(decode, params)
            assert (reply.json()["choices"], cached_tokens(reply)) == (expected, 192)
            becomes_empty(prefill, decode)
        shares = "--no-enable-prefix-caching" not in flags
        assert cached_tokens(decode_with(decode, None)) == 192 * shares
        assert cached_tokens(hand_over(prefill, decode, REQUEST | {"prompt": [5, 6]})) == 0


def test_a_lease_lapses_unless_it_is_renewed(instance, expected):
    with instance(kv_lease_duration=0.4) as prefill, instance("--max-num-seqs", 1) as decode:
        params = lease(prefill, REQUEST)
        becomes_empty(prefill)
        late = decode_with(decode, params)
        assert (late.status_code, "lease has lapsed" in late.text) == (500, True)

        blocker = {"prompt": [5], "max_tokens": 2000, "n": 64, "ignore_eos": True, "stream": True}
        with ThreadPoolExecutor(1) as pool:
            with decode.http.stream("POST", decode.url + "/v1/completions", json=blocker):
                waiting = pool.submit(hand_over, prefill, decode, REQUEST)
                time.sleep(1.2)
                assert not waiting.done()
            assert cached_tokens(waiting.result()) == 192
        becomes_empty(prefill, decode)


@pytest.mark.parametrize(
    ("flags", "changes", "words"),
    [
        (["--hf-overrides", '{"rope_theta": 500.0}'], {}, "it serves another model"),
        (["--block-size", 32], {}, "another layout"),
        (["--dtype", "float16"], {}, "another layout"),
        (["-tp", 2], {}, "another layout"),
        ([], {"prompt": random_prompt(101)}, "another prompt"),
        ([], {"cache_salt": "other"}, "another prompt"),
    ],
)
def test_what_does_not_match_is_refused(instance, prefill, flags, changes, words):
    with instance(*flags) as decode:
        refusal = decode_with(decode, lease(prefill, REQUEST), **changes)
        assert (refusal.status_code, words in refusal.text) == (500, True), refusal.text
        assert decode.get("/health").status_code == 200
        becomes_empty(prefill, decode)


@pytest.mark.parametrize("module", ["self_attn.q_proj", "self_attn.o_proj", "mlp.up_proj"])
def test_a_model_that_differs_in_one_matrix_is_refused(build_dir, deep_model, tmp_path, module):
    tensors = load_file(deep_model / "model.safetensors")
    tensors[f"model.layers.37.{module}.weight"] *= 1.01
    save_file(tensors, copy_checkpoint(deep_model, tmp_path) / "model.safetensors")
    flags = ["--device", "cpu", *transfer_flags()]
    with (
        serve(build_dir, deep_model, *flags, env=TRANSFER_ENV) as prefill,
        serve(build_dir, tmp_path, *flags, env=TRANSFER_ENV) as decode,
    ):
        assert "it serves another model" in hand_over(prefill, decode, REQUEST).text


def test_a_silent_peer_holds_up_no_other_request(instance):
    with (
        instance() as prefill,
        instance("--max-num-seqs", 1) as decode,
        ThreadPoolExecutor() as pool,
    ):
        params = lease(prefill, REQUEST)
        prefill.process.send_signal(signal.SIGSTOP)
        pulling = pool.submit(decode_with, decode, params)
        eventually(lambda: metric(decode, "num_requests_waiting") == [1])
        other = decode_with(decode, None, prompt=[5])
        was_waiting = not pulling.done()
        prefill.process.send_signal(signal.SIGCONT)
        assert (other.status_code, was_waiting, cached_tokens(pulling.result())) == (200, True, 192)


def test_adapters_are_told_apart_by_their_contents(build_dir, small_model, tmp_path):
    one, other = (write_adapter(small_model, tmp_path / str(seed), seed) for seed in range(2))

    def start(adapters):
        flags = ["--device", "cpu", "--enable-prompt-tokens-details", *lora_flags(adapters)]
        return serve(build_dir, small_model, *flags, *transfer_flags(), env=TRANSFER_ENV)

    with start({"a": one, "b": one}) as prefill, start({"b": other, "a": one}) as decode:
        assert cached_tokens(hand_over(prefill, decode, REQUEST | {"model": "a"})) == 192
        assert (
            "adapter"
            in hand_over(prefill, decode, REQUEST | {"model": "b"}).json()["error"]["message"]
        )


@pytest.mark.parametrize(
    ("cause", "policy"),
    [(signal.SIGKILL, "fail"), (signal.SIGKILL, "recompute"), (signal.SIGSTOP, "fail")],
)
def test_the_prefill_instance_is_lost_under_load(instance, tiny, cause, policy):
    requests = [REQUEST | {"prompt": random_prompt(seed, 1500)} for seed in range(12)]
    with contextlib.ExitStack() as stack:
        prefill = stack.enter_context(instance())
        stack.callback(prefill.process.kill)
        decode = stack.enter_context(instance("--max-num-seqs", 2, policy=policy))
        pool = stack.enter_context(ThreadPoolExecutor(len(requests)))
        leases = [lease(prefill, request) for request in requests]

        def finish(request, params):
            return decode_with(decode, params, **request), time.monotonic()

        futures = [pool.submit(finish, *pair) for pair in zip(requests, leases, strict=True)]
        eventually(lambda: metric(decode, "external_prefix_cache_hits_total") != [0])
        prefill.process.send_signal(cause)
        lost = time.monotonic()

        results = [future.result() for future in futures]
        # Under the thread sanitizer, computing the prompts again takes longer than that by itself.
        if policy == "fail" or not decode.has_library("libtsan"):
            assert max(ended for _, ended in results) - lost < 10
        answered = [pair for pair in zip(requests, results, strict=True) if pair[1][0].is_success]
        assert (len(answered) == len(requests)) == (policy == "recompute")
        for request, (reply, _) in answered[-3:]:
            assert (
                reply.json()["choices"] == tiny.post("/v1/completions", **request).json()["choices"]
            )
        assert all(reply.is_success or "could not be taken" in reply.text for reply, _ in results)
        assert decode.get("/health").status_code == 200
        assert "could not be taken" in decode.log()
        becomes_empty(decode)


def test_a_client_that_leaves_frees_the_lease(instance, prefill):
    with instance("--max-num-seqs", 1) as decode, under_load(decode, 1):
        request = REQUEST | {"stream": True, "kv_transfer_params": lease(prefill, REQUEST)}
        with decode.http.stream("POST", decode.url + "/v1/completions", json=request):
            assert metric(prefill, "kv_cache_usage_perc") != [0]
        becomes_empty(prefill)
        decode.process.terminate()


def test_bad_parameters_are_named(instance, prefill, tiny):
    def refusal(server, params, **changes):
        reply = decode_with(server, params, **changes)
        assert reply.status_code == 400, reply.text
        return reply.json()["error"]["message"]

    params = lease(prefill, REQUEST)
    assert "--kv-transfer-config" in refusal(tiny, params)
    with instance(role="kv_consumer", allowed_hosts=["127.0.0.1"]) as decode:
        assert "kv_role" in refusal(decode, {"do_remote_decode": True})
        assert "stream" in refusal(prefill, {"do_remote_decode": True}, stream=True)
        assert "remote_host" in refusal(decode, {"do_remote_prefill": True})
        assert "remote_port" in refusal(decode, params | {"remote_port": 70000})
        assert "allowed_hosts" in refusal(decode, params | {"remote_host": "localhost"})
        assert "longer prompt" in refusal(decode, params | {"remote_num_tokens": 200})
        assert cached_tokens(decode_with(decode, params)) == 192


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('{"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both"}', "only NixlConnector"),
        ('{"kv_connector": "NixlConnector"}', "kv_role"),
        ('{"kv_connector": "NixlConnector", "kv_role": "kv_both", "policy": 1}', "policy"),
    ],
)
def test_a_bad_config_is_named(start, config, words):
    with pytest.raises(RuntimeError, match=words), start("--kv-transfer-config", config):
        pass
