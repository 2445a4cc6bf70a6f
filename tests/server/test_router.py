"""vllm-router in front of several instances gives what one instance does."""

import contextlib
import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy
import pytest
from server.load import random_prompt
from support.checkpoints import CORPUS
from support.ranks import eventually, metric
from support.server import run
from support.transfer import TRANSFER_ENV, transfer_flags

NAME = ["--served-model-name", "tiny"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def route(*flags):
    port = free_port()
    command = [Path(sys.executable).with_name("vllm-router"), "--host", "127.0.0.1", "--port", port]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    with run([*command, "--worker-startup-check-interval", 1, *flags]) as router:
        router.url = f"http://127.0.0.1:{port}"

        def is_ready():
            assert router.process.poll() is None, router.log()
            with contextlib.suppress(httpx.TransportError):
                return router.get("/health").is_success

        eventually(is_ready, 60)
        yield router
        router.process.kill()


def converse(server, index):
    """Completions and chats, whole and streamed, through the official client."""
    text = f"{index} {CORPUS}"
    options = {"model": "tiny", "max_tokens": 12, "seed": index, "stream": index % 2 == 1}
    if index % 4 < 2:
        reply = server.client.completions.create(prompt=text, logprobs=1, **options)
    else:
        messages = [{"role": "user", "content": text}]
        reply = server.client.chat.completions.create(messages=messages, logprobs=True, **options)
    choices = [part.choices[0] for part in (reply if options["stream"] else [reply])]
    # A logprob is a float32. The router reads it as a double and may change that one's last bit.
    return [json.loads(one.to_json(), parse_float=numpy.float32) for one in choices]


def converse_often(server):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda index: converse(server, index), range(16)))


@pytest.fixture(scope="module")
def expected(tiny):
    return converse_often(tiny)


def test_it_balances_over_two_instances(start, expected):
    with start(*NAME) as one, start(*NAME) as other:
        with route("--worker-urls", one.url, other.url, "--policy", "round_robin") as router:
            assert converse_often(router) == expected
        assert [metric(each, "request_params_n_count") for each in (one, other)] == [[8], [8]]


def test_it_picks_among_replicas(start, expected):
    with start(*NAME, "-dp", 2) as server:
        flags = ["--intra-node-data-parallel-size", 2, "--policy", "round_robin"]
        with route("--worker-urls", server.url, *flags) as router:
            assert converse_often(router) == expected
        assert metric(server, "request_params_n_count") == [8, 8]


def test_it_follows_kv_events(start):
    ports = {"a": free_port(), "b": free_port()}

    def instance(name):
        # In this form the loopback address is bound, and not connected to.
        events = {
            "enable_kv_cache_events": True,
            "endpoint": f"tcp://[::ffff:127.0.0.1]:{ports[name]}",
        }
        return start(
            *NAME, "--enable-prompt-tokens-details", "--kv-events-config", json.dumps(events)
        )

    def cached(server, prompt):
        usage = server.post("/v1/completions", model="tiny", prompt=prompt, max_tokens=1).json()[
            "usage"
        ]
        return usage["prompt_tokens_details"]["cached_tokens"]

    with instance("a") as one, instance("b") as other:
        flags = [
            "--policy",
            "kv_aware",
            "--kv-event-model",
            "tiny",
            "--worker-urls",
            one.url,
            other.url,
        ]
        for server, name in [(one, "a"), (other, "b")]:
            flags += ["--kv-event-source", f"{server.url}=tcp://127.0.0.1:{ports[name]}"]
        with route(*flags) as router:
            time.sleep(1)  # A subscriber misses what comes before it has joined.
            # The router has not seen these requests, so only the events tell it where they went.
            for seed in range(12):
                cached([one, one, other][seed % 3], random_prompt(seed))
            time.sleep(0.3)
            assert [cached(router, random_prompt(seed)) for seed in range(12)] == [192] * 12, (
                router.log()
            )


def test_it_drives_a_prefill_and_a_decode_instance(start, expected):
    with (
        start(*NAME, *transfer_flags("kv_producer"), env=TRANSFER_ENV) as prefill,
        start(*NAME, *transfer_flags("kv_consumer"), env=TRANSFER_ENV) as decode,
        route(
            "--vllm-pd-disaggregation", "--prefill", prefill.url, "--decode", decode.url
        ) as router,
    ):
        assert converse_often(router) == expected
        assert metric(prefill, "generation_tokens_total") == [16]
        (pulled,), (all_tokens,) = (
            metric(decode, name)
            for name in ("external_prefix_cache_hits_total", "prompt_tokens_total")
        )
        assert pulled >= all_tokens - 16 * 16
        eventually(lambda: metric(prefill, "kv_cache_usage_perc") == [0])
