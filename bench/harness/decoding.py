"""The time between tokens while a whole batch decodes, from the times that its clients saw."""

import math
import statistics
from bisect import bisect_right
from itertools import accumulate

from harness.lab import Lab, Row
from harness.server import Server


def token_times(results: Row) -> list[list[float]]:
    """For each request of `bench serve --save-detailed`, when its tokens arrived."""
    requests = zip(results["start_times"], results["ttfts"], results["itls"], strict=True)
    times = [list(accumulate(gaps, initial=start + ttft)) for start, ttft, gaps in requests]
    if list(map(len, times)) != results["output_lens"]:
        raise ValueError("the server did not send one chunk for each token")
    return times


def shared_window(times: list[list[float]]) -> tuple[float, float]:
    """From when the last sequence gets its first token until the first one ends."""
    start, end = max(own[0] for own in times), min(own[-1] for own in times)
    if start >= end:
        raise ValueError("the sequences never all decoded at once")
    return start, end


def decode_row(results: Row, context: int) -> Row:
    """Takes the steps of the shared window that lie evenly around a mean context of `context`."""
    times = token_times(results)
    start, end = shared_window(times)
    # The step after a sequence's nth token attends to its prompt and those n.
    made = [bisect_right(own, start) for own in times]
    steps = min(bisect_right(own, end) - n for own, n in zip(times, made, strict=True))
    first = round(statistics.fmean(results["input_lens"]) + statistics.fmean(made))
    last = first + steps - 1
    reach = min(context - first, last - context)
    if reach < 0:
        raise ValueError(f"all decoded at contexts from {first} to {last}, and not at {context}")
    chosen = range(context - reach - first, context + reach - first + 1)
    gaps = [own[n + i] - own[n + i - 1] for own, n in zip(times, made, strict=True) for i in chosen]
    mean = statistics.fmean(gaps)
    # A host that falls behind delivers tokens in bunches, and the median would flatter it.
    bunched = sum(gap < mean / 10 for gap in gaps) > len(gaps) / 10
    return {
        "ms": 1e3 * (mean if bunched else statistics.median(gaps)),
        "mean_ms": 1e3 * mean,
        "bunched": bunched,
        "contexts": [context - reach, context + reach],
    }


def measure(lab: Lab, server: Server, sequences: int, context: int, *flags: object) -> Row:
    # The first sequences decode, and so run ahead, for as many steps as the prompts take.
    reach = lab.plan.reach + math.ceil(sequences * context / lab.plan.step_tokens)
    results = lab.load(server, sequences, context - reach, 2 * reach, "--temperature", 0, *flags)
    return decode_row(results, context)
