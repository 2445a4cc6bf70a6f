"""Logprobs through the server, against transformers."""

import random
from pathlib import Path

import torch
from support.server import serve
from transformers import AutoModelForCausalLM

HAS_GPU = Path("/dev/nvidiactl").exists()
torch.backends.cudnn.allow_tf32 = False  # Or the oracle's convolutions would not be in fp32.


def instruction_sets():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "avx512-bf16": {"avx512_bf16", "avx512bw"},
        "avx512-vnni": {"avx512_vnni", "avx512bw"},
        "avx512": {"avx512bw"},
        "avx2": {"avx2", "fma"},
        "neon-bf16": {"asimd", "bf16"},
        "neon": {"asimd"},
        "portable": set(),
    }
    return [name for name, needed in needs.items() if needed <= flags]


TARGETS = instruction_sets() + (["cuda"] if HAS_GPU else [])


class Oracle:
    def __init__(self, folder, loader=AutoModelForCausalLM, **options):
        self.folder = folder
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.models = [
            loader.from_pretrained(folder, dtype=dtype, **options).to(self.device)
            for dtype in (torch.float32, torch.bfloat16)
        ]

    def random_prompts(self, *lengths):
        rng, vocab_size = random.Random(0), self.models[0].config.get_text_config().vocab_size
        return [[rng.randrange(vocab_size) for _ in range(length)] for length in lengths]

    @torch.no_grad()
    def logprobs(self, tokens):
        """In fp32 and in bf16: [position][token] for the token after that position."""
        batch = torch.tensor([tokens], device=self.device)
        return [model(batch).logits[0].float().log_softmax(-1).cpu() for model in self.models]


def flags_for(target):
    if target == "float32":
        return ["--device", "cpu", "--dtype", "float32"]
    return ["--device", "cuda"] if target == "cuda" else ["--device", "cpu", "--cpu-isa", target]


def start(build_dir, folder, target, flags):
    # Long prompts are split across steps, which they share with decoding.
    limits = ["--max-num-batched-tokens", "200", "--max-num-seqs", "8"]
    limits += ["--kv-cache-memory-bytes", "1G"]
    return serve(build_dir, folder, *flags_for(target), *limits, *flags)


def ask(server, prompts, **fields):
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
        **fields,
    )
    assert reply.status_code == 200, reply.text
    return [choice["logprobs"] for choice in reply.json()["choices"]]


def generate(build_dir, folder, target, prompts, flags):
    with start(build_dir, folder, target, flags) as server:
        return ask(server, prompts)


def token_id(name):
    return int(name.removeprefix("token_id:"))


def check(build_dir, oracle, target, prompts, flags=()):
    compare(oracle, target, prompts, generate(build_dir, oracle.folder, target, prompts, flags))


def compare(oracle, target, prompts, answers):
    """The mean error is at most twice that of transformers in bf16, and in fp32 a fiftieth."""
    errors = {"prefill": [], "decode": []}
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
        assert ours <= (0.02 if target == "float32" else 2) * theirs, phase
