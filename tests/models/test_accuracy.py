"""Logprobs through the server, against transformers.

The mean error against transformers in fp32 must be at most twice that of transformers in bf16.
Run with `-s` to see the figures.
"""

import json
from pathlib import Path

import pytest
from support.accuracy import HAS_GPU, TARGETS, Oracle, check
from support.checkpoints import write_checkpoint
from transformers import AutoTokenizer

SHAPES = Path(__file__).resolve().parents[2] / "bench" / "shapes"

CHECKPOINTS = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "llama-llama3-rope-sharded": {
        "shard_size": "400KB",
        "head_dim": 64,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 500000.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 96,
        },
    },
    "llama-linear-rope-fp16": {
        "dtype": "float16",
        "num_key_value_heads": 6,
        "rope_parameters": {"rope_type": "linear", "rope_theta": 20000.0, "factor": 3.0},
    },
    "qwen2-tied-fp32": {"family": "qwen2", "dtype": "float32", "tie_word_embeddings": True},
    "qwen2-yarn": {
        "family": "qwen2",
        "num_attention_heads": 7,
        "num_key_value_heads": 1,
        "head_dim": 24,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1000000.0,
            "factor": 4.0,
            "original_max_position_embeddings": 512,
        },
    },
    "qwen3-tuned-yarn": {
        "family": "qwen3",
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 3000.0,
            "factor": 8.0,
            "original_max_position_embeddings": 256,
            "beta_fast": 12,
            "beta_slow": 2,
            "mscale": 2.0,
            "mscale_all_dim": 0.7,
            "truncate": False,
        },
    },
    "qwen3": {"family": "qwen3", "head_dim": 128, "rms_norm_eps": 1e-2},
}

PASSAGES = [
    "The lighthouse keeper wrote in his log every evening, whatever the weather. " * 9,
    "def median(values):\n    ordered = sorted(values)\n    middle = len(ordered) // 2\n",
    "Der Fluss trat im Frühjahr über die Ufer, und das Dorf lag drei Tage im Wasser.",
]


@pytest.fixture(scope="module", params=CHECKPOINTS)
def random_oracle(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return Oracle(write_checkpoint(folder, **CHECKPOINTS[request.param]))


@pytest.fixture(scope="module")
def real_oracle(real_model):
    return Oracle(real_model)


@pytest.mark.parametrize("target", TARGETS)
def test_random_weights(build_dir, random_oracle, target):
    check(build_dir, random_oracle, target, random_oracle.random_prompts(1, 17, 333, 64))


@pytest.mark.parametrize("target", TARGETS)
def test_real_model(build_dir, real_oracle, target):
    tokenizer = AutoTokenizer.from_pretrained(real_oracle.folder)
    check(build_dir, real_oracle, target, [tokenizer.encode(text) for text in PASSAGES])


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_full_size_qwen3_on_cuda(build_dir, tmp_path):
    shape = json.loads((SHAPES / "qwen3-0.6b" / "config.json").read_text())
    family = shape.pop("model_type")
    sizes = {k: v for k, v in shape.items() if k not in ("architectures", "dtype", "torch_dtype")}
    oracle = Oracle(write_checkpoint(tmp_path, family, **sizes))
    check(build_dir, oracle, "cuda", oracle.random_prompts(1, 17, 1500, 64))


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_long_context_on_cuda(build_dir, tmp_path):
    sizes = {"head_dim": 64, "max_position_embeddings": 40000, "rope_theta": 1e6}
    oracle = Oracle(write_checkpoint(tmp_path, **sizes))
    check(build_dir, oracle, "cuda", oracle.random_prompts(20000, 300))
