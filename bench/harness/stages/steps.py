"""The baseline's decode and prefill cases, through HTTP."""

import statistics
import time

from harness import decoding
from harness.lab import Lab, Row
from harness.server import completion_body

WARMUPS, REPEATS = 2, 11


def row_name(step: str, sequences: int, context: int) -> str:
    return f"{step} {sequences}x{context}"


def decode(lab: Lab, sequences: int, context: int) -> Row:
    return decoding.measure(lab, lab.server(lab.plan.large), sequences, context)


def prefill(lab: Lab, sequences: int, length: int) -> Row:
    """One request holds all the prompts, so that they arrive together."""
    server = lab.server(lab.plan.large)
    bodies = [
        completion_body(prompt=lab.prompts(server.model, sequences, length), max_tokens=1)
        for _ in range(WARMUPS + REPEATS)
    ]
    times = []
    for body in bodies:
        start = time.monotonic()
        server.exchange("/v1/completions", body)
        times.append(1e3 * (time.monotonic() - start))
    return {"ms": statistics.median(times[WARMUPS:]), "least_ms": min(times)}


def run(lab: Lab) -> None:
    for case in lab.plan.decode_cases:
        lab.row(row_name("decode", *case), decode, *case)
    for case in lab.plan.prefill_cases:
        lab.row(row_name("prefill", *case), prefill, *case)
