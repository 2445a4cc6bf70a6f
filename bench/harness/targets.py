"""Quire's speed targets, and how the results compare with them."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from harness import markdown
from harness.lab import Results, Row
from harness.plan import Plan
from harness.stages.steps import row_name


@dataclass
class Verdict:
    target: str
    figure: str = ""
    met: bool | None = None  # None if something that it needs was not measured.


def judge(
    target: str, value: float | None, form: str, holds: Callable[[float, float], bool], bound: float
) -> Verdict:
    if value is None:
        return Verdict(target)
    return Verdict(target, form.format(value), holds(value, bound))


def step_verdict(step: str, sequences: int, name: str, row: Row, base: Row | None) -> Verdict:
    if step == "prefill":
        target = f"{name} takes at most 1 ms more than the baseline"
    elif sequences == 1:
        target = f"{name} reaches 88% of the limit"
    else:
        target = f"{name} is 1.05 times as fast as the baseline"
    if "ms" not in row:
        return Verdict(target)
    ms = row["ms"]
    if base is None:
        return Verdict(target, f"{ms:.2f} ms, with no baseline")
    baseline, limit = base["baseline_ms"], base["floor_ms"]
    figure = f"{ms:.2f} ms, against {baseline:.2f} and a limit of {limit:.2f}"
    if step == "prefill":
        return Verdict(target, f"{figure}: {ms - baseline:+.2f} ms", ms <= baseline + 1)
    if sequences == 1:
        return Verdict(target, f"{figure}: {limit / ms:.1%}", limit / ms >= 0.88)
    return Verdict(target, f"{figure}: {baseline / ms:.3f} times", baseline / ms >= 1.05)


def step_verdicts(rows: dict[str, Row], baseline: list[Row], plan: Plan) -> Iterator[Verdict]:
    bases = {row_name(base["step"], base["sequences"], base["context"]): base for base in baseline}
    for step, cases in [("decode", plan.decode_cases), ("prefill", plan.prefill_cases)]:
        for sequences, context in cases:
            name = row_name(step, sequences, context)
            yield step_verdict(step, sequences, name, rows.get(name, {}), bases.get(name))


def mixture_verdicts(rows: dict[str, Row], plan: Plan) -> Iterator[Verdict]:
    for sequences, context in plan.mixture_cases:
        name, least = row_name("decode", sequences, context), 0.6 if sequences == 1 else 0.75
        row = rows.get(name, {})
        share = row["limit_ms"] / row["ms"] if "ms" in row else None
        form = f"{{:.1%}}, with {row.get('distinct_experts', 0):.1f} experts in a layer"
        yield judge(
            f"The mixture's {name} reaches {least:.0%} of the limit",
            share,
            form,
            operator.ge,
            least,
        )


def quantized_verdicts(rows: dict[str, Row], plan: Plan) -> Iterator[Verdict]:
    for weights, least in [("FP8", 1.6), ("4 bits", 2.4)]:
        ms, plain = (rows.get(name, {}).get("ms") for name in (weights, "bf16"))
        target = f"One sequence in {weights} is {least} times as fast as in bf16"
        yield judge(target, plain / ms if ms and plain else None, "{:.2f}", operator.ge, least)
    for case in plan.offline_cases:
        rate = rows.get(case.name, {}).get("tokens_per_s")
        target = f"FP8 {case.name} reaches {case.target:,} tokens/s"
        yield judge(target, rate, "{:,.0f}", operator.ge, case.target)


def speculation_verdicts(rows: dict[str, Row], plan: Plan) -> Iterator[Verdict]:
    def ratio(name: str, case: str, key: str) -> float | None:
        own, plain = (rows.get(f"{each} {case}", {}).get(key) for each in (name, "plain"))
        return own / plain if own and plain else None

    alone = [f"1x{context}" for sequences, context in plan.decode_cases if sequences == 1]
    for case in alone:
        target = f"Verifying four drafts at {case} takes at most 1.1 plain steps"
        yield judge(target, ratio("four drafts", case, "step_ms"), "{:.3f}", operator.le, 1.1)
    for name in ("ngram", "eagle3"):
        for case in (alone[0], "saturated"):
            target = f"With nothing accepted, {name} keeps 95% of throughput, {case}"
            yield judge(target, ratio(name, case, "tokens_per_s"), "{:.1%}", operator.gt, 0.95)


def other_verdicts(results: Results) -> Iterator[Verdict]:
    def figure(stage: str, row: str, key: str) -> float | None:
        return results.get(stage, {}).get(row, {}).get(key)

    def loss(stage: str, row: str, plain_row: str) -> float | None:
        rate, plain = (figure(stage, name, "tokens_per_s") for name in (row, plain_row))
        return 1 - rate / plain if rate and plain else None

    rate, busy = figure("small", "batch 1", "tokens_per_s"), figure("small", "crowd", "busy")
    yield judge("The small model decodes 1,000 tokens/s", rate, "{:,.0f}", operator.ge, 1000)
    yield judge("A crowd of clients keeps its GPU 97% busy", busy, "{:.1%}", operator.ge, 0.97)
    for row, subject, bound in [
        ("top-p", "Temperature with top-p", 0.03),
        ("schema", "A JSON schema on every request", 0.05),
        ("compact schema", "The same with no free whitespace", 0.05),
    ]:
        cost = loss("sampling", row, "greedy")
        yield judge(f"{subject} costs under {bound:.0%}", cost, "{:.1%}", operator.lt, bound)
    changed = figure("invariant", "invariant logprobs", "changed")
    yield judge(
        "--batch-invariant changes no logprob", changed, "{} answers differ", operator.eq, 0
    )
    cost = loss("invariant", "invariant throughput", "default throughput")
    yield judge("It costs at most 10% of throughput", cost, "{:.1%}", operator.le, 0.10)
    cost = loss("adapters", "adapted", "base")
    yield judge(
        "Sixteen adapters cost at most 15% of throughput", cost, "{:.1%}", operator.le, 0.15
    )
    computed, restored = (figure("offloading", row, "ms") for row in ("recompute", "restore"))
    gain = computed / restored if computed and restored else None
    yield judge(
        "A prefix is restored 5 times as fast as it is computed", gain, "{:.1f}", operator.ge, 5
    )
    first = figure("startup", "dummy weights", "first_token_s")
    yield judge("The first token comes within 5 s of the start", first, "{:.2f} s", operator.lt, 5)
    load = figure("startup", "real files", "gb_per_s")
    yield judge("Files load at 5 GB/s from the page cache", load, "{:.2f} GB/s", operator.ge, 5)


def summarize(results: Results, baseline: list[Row], plan: Plan) -> str:
    verdicts = [*step_verdicts(results.get("steps", {}), baseline, plan), *other_verdicts(results)]
    verdicts += mixture_verdicts(results.get("mixture", {}), plan)
    verdicts += quantized_verdicts(results.get("quantized", {}), plan)
    verdicts += speculation_verdicts(results.get("speculation", {}), plan)
    words = {True: "met", False: "missed", None: "not measured"}
    rows = [(verdict.target, verdict.figure, words[verdict.met]) for verdict in verdicts]
    return markdown.table(["Target", "Figure", "Verdict"], rows)
