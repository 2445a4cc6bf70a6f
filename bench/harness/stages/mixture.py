"""Decoding with a mixture of experts. Only the device knows how many experts a step has read, so
these steps come from `quire bench ops`, and not through HTTP."""

import functools
import json
import subprocess
from collections.abc import Callable

from harness.lab import Lab, Row
from harness.server import last_line
from harness.stages.steps import row_name


def profile(lab: Lab) -> list[Row]:
    lab.stop_server()
    file = lab.out / "mixture.json"
    cases = [f"{sequences}x{context}" for sequences, context in lab.plan.mixture_cases]
    command = [
        *(str(lab.quire), "bench", "ops", "--model", str(lab.plan.mixture)),
        *("--load-format", "dummy", *lab.plan.server_flags),
        *("--output-json", str(file), "--decode", *cases),
    ]
    child = subprocess.run(command, capture_output=True, text=True, timeout=300)
    (lab.out / "logs" / "mixture.log").write_text(child.stdout + child.stderr)
    if child.returncode != 0:
        raise RuntimeError(last_line(child.stderr))
    return json.loads(file.read_text())["steps"]


def step(_: Lab, steps: Callable[[], list[Row]], index: int) -> Row:
    return {key: steps()[index][key] for key in ("ms", "limit_ms", "distinct_experts")}


def run(lab: Lab) -> None:
    steps = functools.cache(lambda: profile(lab))
    for index, case in enumerate(lab.plan.mixture_cases):
        lab.row(row_name("decode", *case), step, steps, index)
