"""With every proposer, greedy output is that of transformers, and sampled output has its
distribution."""

import itertools
import json
from collections import Counter
from dataclasses import replace

import pytest
import torch
from server.helpers import draft_counts
from support.accuracy import HAS_GPU, flags_for
from support.checkpoints import write_checkpoint
from support.families import CASES
from support.heads import Eagle, Eagle3, Mtp
from support.server import serve

# So few tokens that random drafts are often right, and that every answer can be counted.
TOKENS, LENGTH, SAMPLES, TEMPERATURE = 3, 5, 4096, 2.0
PROMPT = [0, 1, 2, 2, 0, 0, 1, 1, 0, 2, 1, 2, 0, 1]
METHODS = ["ngram", "suffix", "draft_model", "eagle", "eagle3", "mtp"]


@pytest.fixture(scope="module", params=METHODS)
def setup(request, tmp_path_factory):
    method, folder = request.param, tmp_path_factory.mktemp(request.param)
    case = CASES["qwen3-next" if method in ("mtp", "suffix") else "llama"]
    changes = {"vocab_size": TOKENS, "num_experts_per_tok": 10}
    changes |= {"num_hidden_layers": 6} if method == "eagle3" else {}
    replace(case, config=case.config | changes).write(folder)
    model = case.loader.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    config = {"method": method, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
    if method == "draft_model":
        config["model"] = str(write_checkpoint(folder / "draft", "qwen3", vocab_size=TOKENS))
    if head := {"eagle": Eagle, "eagle3": Eagle3, "mtp": Mtp}.get(method):
        config = head(model).fill().write(folder if head is Mtp else folder / "head")
    return folder, model, config | {"adaptive": False}


@torch.no_grad()
def chances_of(model, answers):
    logits = model(torch.tensor([PROMPT + list(answer) for answer in answers])).logits
    scores = (logits[:, len(PROMPT) - 1 : -1] / TEMPERATURE).log_softmax(-1)
    return scores.gather(-1, torch.tensor(answers)[..., None]).sum((1, 2)).exp()


def ask(server, **fields):
    reply = server.post(
        "/v1/completions", prompt=PROMPT, ignore_eos=True, return_token_ids=True, **fields
    )
    assert reply.status_code == 200, reply.text
    return [tuple(choice["token_ids"]) for choice in reply.json()["choices"]]


@pytest.mark.parametrize("target", ["float32", *(["cuda"] if HAS_GPU else [])])
def test_distribution(build_dir, setup, target):
    folder, model, config = setup
    flags = [*flags_for(target), "--skip-tokenizer-init", "--kv-cache-memory-bytes", "200M"]
    flags += ["--max-num-seqs", 24, "--dtype", "float16" if target == "cuda" else "float32"]
    with serve(build_dir, folder, *flags, "--speculative-config", json.dumps(config)) as server:
        (greedy,) = ask(server, temperature=0, max_tokens=60)
        seen = Counter()
        for seed in range(SAMPLES // 1024):
            seen.update(
                ask(server, temperature=TEMPERATURE, max_tokens=LENGTH, n=1024, seed=seed << 20)
            )
        _, drafted, accepted = draft_counts(server)
    assert min(accepted, drafted - accepted) > SAMPLES / 20

    with torch.no_grad():
        logits = model(torch.tensor([PROMPT + list(greedy)])).logits[0, len(PROMPT) - 1 : -1]
    shortfalls = logits.max(-1).values - logits[range(60), greedy]
    assert shortfalls.max() <= (0.02 if target == "cuda" else 0)

    answers = list(itertools.product(range(TOKENS), repeat=LENGTH))
    expected = SAMPLES * chances_of(model, answers)
    counted = torch.tensor([float(seen[answer]) for answer in answers])
    rare = expected < 5  # These share a cell.
    expected, counted = (torch.cat([x[~rare], x[rare].sum()[None]]) for x in (expected, counted))
    statistic = ((counted - expected) ** 2 / expected.clamp(min=1e-9)).sum()
    freedom = len(expected) - 1
    chance = torch.special.gammaincc(torch.tensor(freedom / 2), statistic / 2)
    print(f"chi-square {statistic:.0f} on {freedom}, p = {chance:.3f}; {accepted} of {drafted}")
    assert freedom > 50
    assert chance > 1e-3
