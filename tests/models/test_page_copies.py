"""Pages that come back from the host, or from another instance, change no bit of an answer."""

import functools
import random
from dataclasses import replace

import pytest
from support.accuracy import HAS_GPU, TARGETS, Oracle, check, flags_for
from support.families import CASES
from support.ranks import eventually, metric, on_ranks
from support.server import serve
from support.transfer import TRANSFER_ENV, hand_over, transfer_flags

COPY_TARGETS = [TARGETS[0], *(["cuda"] if HAS_GPU else [])]
# A whole context, windows, a latent, and a recurrent state.
SETUPS = {
    "llama": ("llama", {}),
    "windows": ("gemma3", {}),
    "latent": ("deepseek-v2-lite", {}),
    "state": ("qwen3-next", {}),
    "tensor-with-pipeline": ("gemma3", {"tp": 2, "pp": 2}),
}
LIMITS = ["--max-model-len", 400, "--max-num-batched-tokens", 128, "--max-num-seqs", 8]
LIMITS += ["--batch-invariant", "--enable-prompt-tokens-details"]
REQUEST = {"max_tokens": 8, "seed": 1, "logprobs": 2, "ignore_eos": True}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return functools.cache(lambda family: CASES[family].write(tmp_path_factory.mktemp(family)))


def prompt(seed):
    return random.Random(seed).choices(range(3, 500), k=300)


def answer_of(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()["choices"], reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("target", COPY_TARGETS)
@pytest.mark.parametrize("setup", SETUPS)
def test_an_evicted_prefix_comes_back(build_dir, folders, setup, target):
    family, ranks = SETUPS[setup]
    flags = [*flags_for(target), *on_ranks(target, **ranks), *LIMITS, "--kv-offloading-size", 0.2]
    with serve(build_dir, folders(family), *flags, "--num-gpu-blocks-override", 200) as server:

        def complete(seed):
            return answer_of(server.post("/v1/completions", prompt=prompt(seed), **REQUEST))

        first = [complete(seed) for seed in range(14)]
        assert {cached for _, cached in first} == {0}
        assert [complete(seed) for seed in range(2)] == [(one, 288) for one, _ in first[:2]]
        assert metric(server, "external_prefix_cache_hits_total") == [2 * 288]
        assert metric(server, "prefix_cache_hits_total") == [0]


@pytest.mark.parametrize("target", COPY_TARGETS)
@pytest.mark.parametrize("setup", SETUPS)
def test_a_prompt_is_handed_over(build_dir, folders, setup, target):
    family, ranks = SETUPS[setup]
    flags = [*flags_for(target), *on_ranks(target, **ranks), *LIMITS, *transfer_flags()]
    flags += ["--num-gpu-blocks-override", 400]
    start = functools.partial(serve, build_dir, folders(family), *flags, env=TRANSFER_ENV)
    with start() as prefill, start() as decode:
        request = REQUEST | {"prompt": prompt(0), "n": 2}
        alone, _ = answer_of(decode.post("/v1/completions", **request, cache_salt="apart"))
        assert answer_of(hand_over(prefill, decode, request)) == (alone, 288)
        assert metric(decode, "external_prefix_cache_hits_total") == [288]
        eventually(lambda: metric(prefill, "kv_cache_usage_perc") == [0])


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("size", [0.0005, 1])
@pytest.mark.parametrize("family", ["llama", "qwen2-moe"])
def test_weights_in_host_memory(build_dir, tmp_path, family, size):
    case = CASES[family]
    folder = replace(case, config=case.config | {"num_hidden_layers": 5}).write(tmp_path)
    oracle = Oracle(folder, attn_implementation="eager")
    check(build_dir, oracle, "cuda", oracle.random_prompts(1, 17, 333), ["--cpu-offload-gb", size])
