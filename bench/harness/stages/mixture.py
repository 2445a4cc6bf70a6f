"""Decoding with a mixture of experts. Only the device knows how many experts a step has read, so
these steps come from `quire bench ops`, and not through HTTP."""

import functools
from collections.abc import Callable

from harness.lab import Lab, Row
from harness.stages.steps import row_name


def profile(lab: Lab) -> list[Row]:
    cases = [f"{sequences}x{context}" for sequences, context in lab.plan.mixture_cases]
    return lab.offline("ops", lab.plan.mixture, "--decode", *cases)["steps"]


def step(_: Lab, steps: Callable[[], list[Row]], index: int) -> Row:
    return {key: steps()[index][key] for key in ("ms", "limit_ms", "distinct_experts")}


def run(lab: Lab) -> None:
    steps = functools.cache(lambda: profile(lab))
    for index, case in enumerate(lab.plan.mixture_cases):
        lab.row(row_name("decode", *case), step, steps, index)
