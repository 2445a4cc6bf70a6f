"""What --batch-invariant costs, and whether it holds.

The default server takes the same check. On a GPU it fails it, which shows that the check works.
"""

import re
import uuid
from typing import Any

from harness import decoding
from harness.lab import Lab, Row
from harness.server import Server

Prompts = list[list[int]]
Answer = list[tuple[int, float, dict[str, float]]]  # Each token, its logprob and its rivals'.

TOKENS = 16


def answers(server: Server, prompts: Prompts, salt: str = "", tokens: int = TOKENS) -> list[Answer]:
    """A new salt, the default, keeps the prompts from the cache."""
    fields: dict[str, Any] = {"max_tokens": tokens, "logprobs": 5, "return_token_ids": True}
    choices = server.complete(prompt=prompts, cache_salt=salt or uuid.uuid4().hex, **fields)
    scores = [(c["token_ids"], c["logprobs"]) for c in choices]
    return [
        list(zip(ids, s["token_logprobs"], s["top_logprobs"], strict=True)) for ids, s in scores
    ]


def cache_hits(server: Server) -> float:
    metrics = server.exchange("/metrics").decode()
    return sum(map(float, re.findall(r"^vllm:prefix_cache_hits_total\S* (\S+)$", metrics, re.M)))


def logprobs(lab: Lab, flags: tuple[str, ...]) -> Row:
    plan, server = lab.plan, lab.server(lab.plan.large, flags)
    # The longest never fits one step, so whatever comes before it moves the ends of its chunks.
    lengths = [5, 2 * plan.short + 3, plan.step_tokens + plan.short + 1]
    probes = [lab.prompts(server.model, 1, length)[0] for length in lengths]
    salt = uuid.uuid4().hex
    alone = [answers(server, [probe], salt)[0] for probe in probes]

    trials = {}
    hits = cache_hits(server)
    trials["cached"] = [answers(server, [probe], salt)[0] for probe in probes]
    if cache_hits(server) == hits:
        raise RuntimeError("repeated prompts did not hit the cache")
    for size in sorted({len(probes), plan.crowd // 8 + len(probes), plan.crowd}):
        others = lab.prompts(server.model, size - len(probes), 23)
        trials[f"batch of {size}"] = answers(server, others + probes)[len(others) :]
    ahead = lab.prompts(server.model, 1, plan.step_tokens - plan.short - 1)
    trials["chunked"] = answers(server, ahead + probes)[1:]
    # Tokens that were decoded are now part of a prompt, as after a preemption or in a next turn.
    heads = [answer[: TOKENS // 2] for answer in alone]
    longer = [p + [token for token, _, _ in head] for p, head in zip(probes, heads, strict=True)]
    tails = answers(server, longer, tokens=TOKENS // 2)
    trials["continued"] = [head + tail for head, tail in zip(heads, tails, strict=True)]

    changed = {
        name: sum(a != b for a, b in zip(alone, trial, strict=True))
        for name, trial in trials.items()
    }
    return {"changed": sum(changed.values()), "of": len(probes) * len(trials), "by_trial": changed}


def throughput(lab: Lab, flags: tuple[str, ...]) -> Row:
    plan, server = lab.plan, lab.server(lab.plan.large, flags)
    lab.load(server, plan.crowd, 8, 8)  # Captures any graphs.
    limit = ("--max-concurrency", plan.crowd)
    results = lab.load(server, 2 * plan.crowd, plan.short, plan.short, *limit)
    return {"tokens_per_s": results["output_throughput"], "tpot_ms": results["median_tpot_ms"]}


def long_prompts(lab: Lab, flags: tuple[str, ...]) -> Row:
    plan, server = lab.plan, lab.server(lab.plan.large, flags)
    results = lab.load(server, plan.crowd // 8, plan.long, plan.short)
    return {"tokens_per_s": results["output_throughput"], "tpot_ms": results["median_tpot_ms"]}


def long_context(lab: Lab, flags: tuple[str, ...]) -> Row:
    """The flag's worst case, since it splits no context."""
    context = max(context for _, context in lab.plan.decode_cases)
    return decoding.measure(lab, lab.server(lab.plan.large, flags), 1, context)


def run(lab: Lab) -> None:
    servers = [("invariant", ("--batch-invariant",)), ("default", ())]
    if lab.has_server(lab.plan.large):
        servers.reverse()
    for name, flags in servers:
        lab.row(f"{name} logprobs", logprobs, flags)
        lab.row(f"{name} throughput", throughput, flags)
        lab.row(f"{name} long prompts", long_prompts, flags)
        lab.row(f"{name} long context", long_context, flags)
