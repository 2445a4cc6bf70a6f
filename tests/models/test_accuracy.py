"""Logprobs through the server, against transformers.

The mean error against transformers in fp32 must be at most twice that of transformers in bf16.
Run with `-s` to see the figures.
"""

import json
import random
from pathlib import Path

import pytest
import torch
from support.checkpoints import write_checkpoint
from support.server import serve
from transformers import AutoModelForCausalLM, AutoTokenizer

HAS_GPU = Path("/dev/nvidiactl").exists()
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


def instruction_sets():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "avx512-bf16": {"avx512_bf16", "avx512bw"},
        "avx512": {"avx512bw"},
        "avx2": {"avx2", "fma"},
        "neon-bf16": {"asimd", "bf16"},
        "neon": {"asimd"},
        "portable": set(),
    }
    return [name for name, needed in needs.items() if needed <= flags]


TARGETS = instruction_sets() + (["cuda"] if HAS_GPU else [])


class Oracle:
    def __init__(self, folder):
        self.folder = folder
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.models = [
            AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(self.device)
            for dtype in (torch.float32, torch.bfloat16)
        ]

    def random_prompts(self, *lengths):
        rng, vocab_size = random.Random(0), self.models[0].config.vocab_size
        return [[rng.randrange(vocab_size) for _ in range(length)] for length in lengths]

    @torch.no_grad()
    def logprobs(self, tokens):
        """In fp32 and in bf16: [position][token] for the token after that position."""
        batch = torch.tensor([tokens], device=self.device)
        return [model(batch).logits[0].float().log_softmax(-1).cpu() for model in self.models]


def generate(build_dir, folder, target, prompts):
    device = ["--device", "cuda"] if target == "cuda" else ["--device", "cpu", "--cpu-isa", target]
    # Long prompts are split across steps, which they share with decoding.
    limits = ["--max-num-batched-tokens", "200", "--max-num-seqs", "8"]
    with serve(build_dir, folder, *device, *limits, "--kv-cache-memory-bytes", "1G") as server:
        reply = server.post(
            "/v1/completions",
            prompt=prompts,
            max_tokens=32,
            temperature=1,
            seed=1,
            ignore_eos=True,
            echo=True,
            logprobs=10,
            return_tokens_as_token_ids=True,
        )
    assert reply.status_code == 200, reply.text
    return [choice["logprobs"] for choice in reply.json()["choices"]]


def token_id(name):
    return int(name.removeprefix("token_id:"))


def check(build_dir, oracle, target, prompts):
    errors = {"prefill": [], "decode": []}
    answers = generate(build_dir, oracle.folder, target, prompts)
    for prompt, answer in zip(prompts, answers, strict=True):
        tokens = [token_id(name) for name in answer["tokens"]]
        assert tokens[: len(prompt)] == prompt
        assert len(tokens) == len(prompt) + 32
        exact, rounded = oracle.logprobs(tokens)
        for position, scores in enumerate(answer["top_logprobs"][1:]):
            ids = [token_id(name) for name in scores]
            ours = torch.tensor(list(scores.values()))
            both = torch.stack([ours, rounded[position, ids]], dim=1)
            phase = "prefill" if position < len(prompt) else "decode"
            errors[phase].append((both - exact[position, ids, None]).abs())

    for phase, rows in errors.items():
        ours, theirs = torch.cat(rows).mean(dim=0).tolist()
        print(f"{target} {phase}: error {ours:.5f}, transformers in bf16 {theirs:.5f}")
        assert ours <= 2 * theirs, phase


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
