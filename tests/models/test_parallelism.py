"""Each kind of parallelism, against transformers. Every family also runs on ranks elsewhere."""

import functools
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from gguf import GGMLQuantizationType
from support.accuracy import HAS_GPU, TARGETS, Oracle, ask, check, start
from support.families import CASES
from support.gguf_files import convert
from support.quantizers import Awq, CompressedTensors, Gptq, write_pair
from support.ranks import metric, on_ranks, rank_processes

PARALLEL_TARGETS = ["float32", TARGETS[0], *(["cuda"] if HAS_GPU else [])]
EAGER = {"attn_implementation": "eager", "experts_implementation": "eager"}

# The family, the ranks, and other flags.
KINDS = {
    "tensor": ("llama", {"tp": 2}, []),
    "tensor-with-repeated-keys": ("llama", {"tp": 4}, []),
    "pipeline": ("llama", {"pp": 2}, []),
    "pipeline-of-unlike-stages": ("qwen3-next", {"pp": 3}, []),
    "tensor-with-pipeline": ("llama", {"tp": 2, "pp": 2}, []),
    "data": ("llama", {"dp": 2}, []),
    "expert": ("qwen2-moe", {"tp": 2}, ["-ep"]),
    "expert-unevenly": ("gpt-oss", {"tp": 4}, ["-ep"]),
    "expert-with-data": ("deepseek-v3", {"tp": 2, "dp": 2}, ["-ep"]),
}


@pytest.fixture(scope="module")
def oracles(tmp_path_factory):
    @functools.cache
    def make(family):
        return Oracle(CASES[family].write(tmp_path_factory.mktemp(family)), **EAGER)

    return make


@pytest.mark.parametrize("target", PARALLEL_TARGETS)
@pytest.mark.parametrize("kind", KINDS)
def test_logprobs(build_dir, oracles, kind, target):
    family, ranks, flags = KINDS[kind]
    oracle = oracles(family)
    prompts = oracle.random_prompts(1, 17, 333, 64)
    check(build_dir, oracle, target, prompts, [*on_ranks(target, **ranks), *flags])


@pytest.mark.parametrize("target", PARALLEL_TARGETS[1:])
@pytest.mark.parametrize("family", ["llama", "gemma2"])  # With a residual, and with none.
def test_sums_that_are_too_large_to_gather(build_dir, tmp_path, family, target):
    sizes = {"hidden_size": 1512, "num_key_value_heads": 3, "num_hidden_layers": 2}
    oracle = Oracle(replace(CASES[family], config=sizes).write(tmp_path), **EAGER)
    check(build_dir, oracle, target, oracle.random_prompts(333), on_ranks(target, tp=3))


@pytest.mark.parametrize("target", PARALLEL_TARGETS[1:])
@pytest.mark.parametrize("family", ["gemma3", "qwen3-next"])
def test_stages_and_replicas_change_no_bit(build_dir, oracles, family, target):
    oracle = oracles(family)
    prompts = oracle.random_prompts(1, 17, 333, 64)

    def answers(**ranks):
        flags = ["--batch-invariant", *on_ranks(target, **ranks)]
        with start(build_dir, oracle.folder, target, flags) as server:
            constrained = ask(server, prompts, allowed_token_ids=list(range(5, 200)))
            assert min(metric(server, "generation_tokens_total")) > 0
            return ask(server, prompts), constrained

    assert answers(pp=2, dp=2) == answers()


@pytest.mark.parametrize("target", PARALLEL_TARGETS[1:])
def test_the_batch_changes_no_bit_among_tensor_ranks(build_dir, oracles, target):
    oracle = oracles("llama")
    prompts = oracle.random_prompts(1, 17, 333, 64)
    flags = ["--batch-invariant", "--no-enable-prefix-caching", "--max-num-batched-tokens", 512]
    with start(build_dir, oracle.folder, target, [*flags, *on_ranks(target, tp=4)]) as server:
        alone = [ask(server, [prompt])[0] for prompt in prompts]
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(lambda _: ask(server, prompts), range(3))) == [alone] * 3


@pytest.mark.parametrize("target", PARALLEL_TARGETS[1:])
def test_speculation_changes_no_bit_among_tensor_ranks(build_dir, oracles, target):
    folder = oracles("llama").folder
    draft = {"model": str(folder), "num_speculative_tokens": 3, "adaptive": False}

    def answers(*flags):
        flags = ["--batch-invariant", *on_ranks(target, tp=2), *flags]
        with start(build_dir, folder, target, flags) as server:
            request = {"prompt": [[4, 5], list(range(90))], "temperature": 0, "logprobs": 1}
            reply = server.post("/v1/completions", **request, allowed_token_ids=list(range(2, 500)))
            return reply.json()["choices"], metric(server, "spec_decode_num_accepted_tokens_total")

    drafted, (accepted,) = answers("-sc", json.dumps(draft))
    assert drafted == answers()[0]
    assert accepted > 5


def packed(quantizer):
    return lambda folder: write_pair(folder, folder.parent, quantizer())[0] / "model.safetensors"


STORAGE = {
    "plain": lambda folder: folder / "model.safetensors",
    "awq": packed(functools.partial(Awq, 128)),
    "gptq": packed(functools.partial(Gptq, 4, 128)),
    "fp8": packed(functools.partial(CompressedTensors, "FP8_DYNAMIC", "float-quantized")),
    "nvfp4": packed(functools.partial(CompressedTensors, "NVFP4A16", "nvfp4-pack-quantized")),
    "gguf": lambda folder: convert(folder, lambda _: GGMLQuantizationType.Q4_K),
}


@pytest.mark.parametrize(("kind", "storage"), [("pp", "plain"), *(("tp", one) for one in STORAGE)])
def test_a_rank_reads_only_its_share(build_dir, tmp_path, kind, storage):
    sizes = {"hidden_size": 512, "intermediate_size": 8192, "num_hidden_layers": 4}
    sizes |= {"num_attention_heads": 8, "head_dim": 64}
    file = STORAGE[storage](replace(CASES["llama"], config=sizes).write(tmp_path / "plain"))
    whole = file.stat().st_size
    model = file if storage == "gguf" else file.parent
    with start(build_dir, model, "float32", on_ranks("cpu", **{kind: 2})) as server:

        def share_read(process):
            return (
                int(re.search(r"rchar: (\d+)", Path(f"/proc/{process}/io").read_text())[1]) / whole
            )

        assert share_read(server.process.pid) < 0.05
        assert [round(share_read(rank), 1) for rank in rank_processes(server).values()] == [0.5] * 2
