"""Quire and its peers, taking turns at each workload."""

import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from harness import markdown
from harness.cpu.contenders import Contender
from harness.cpu.setting import Setting

Results = dict[str, Any]
Rates = dict[str, dict[str, list[float]]]  # By row and by contender, one for each round.

QUIRE = "Quire"


def decoding(results: Results) -> float:
    # A tiny model's tokens can all arrive in one read.
    return 1e3 / max(results["median_tpot_ms"], 1e-3)


def prefill(results: Results) -> float:
    return 1e3 * results["input_lens"][0] / results["median_ttft_ms"]


def throughput(results: Results) -> float:
    return results["output_throughput"]


@dataclass
class Workload:
    clients: int
    prompt: int
    output: int
    rows: dict[str, Callable[[Results], float]]


WORKLOADS = [
    Workload(1, 32, 64, {"Decoding, 1 client": decoding}),
    Workload(1, 1024, 1, {"Prefill, 1,024 tokens": prefill}),
    Workload(16, 128, 128, {"16 clients, 128 in and 128 out": throughput}),
    Workload(1, 4096, 32, {"Prefill, 4,096 tokens": prefill, "Decoding at 4,096 tokens": decoding}),
]


def take_turns(
    setting: Setting, contenders: list[Contender], workload: Workload
) -> Iterator[tuple[str, Results]]:
    prompt, output = setting.length(workload.prompt), workload.output
    for number in range(setting.rounds):
        # There and back, so that a drift of the machine favours nobody.
        order = contenders[:: -1 if number % 2 else 1]
        # Nor does the memory that a process happens to get, whose speed can differ by a third.
        for contender in order:
            if contender.starts_quickly:
                contender.stop()
        for contender in order:
            contender.prepare(workload.clients, prompt + output)
        for contender in order:
            with contender.turn():
                setting.load(contender.url, 1, 8, 2)
                results = setting.load(contender.url, workload.clients, prompt, output)
            yield contender.name, results


def tabulate(rates: Rates, own: list[str], peers: list[str]) -> str:
    lines = []
    for row, by_name in rates.items():
        lines.append([row, *(f"{statistics.median(by_name[name]):,.1f}" for name in own + peers)])
        if peers:
            rounds = zip(*(by_name[name] for name in [QUIRE, *peers]), strict=True)
            lines[-1].append(f"{statistics.median(ours / max(rest) for ours, *rest in rounds):.2f}")
    ratio = ["Quire over the fastest peer"] if peers else []
    return markdown.table(["Tokens a second", *own, *peers, *ratio], lines)


def run(setting: Setting, own: dict[str, str], peers: dict[str, str], wanted_rows: str) -> str:
    rates: Rates = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        contenders = []
        for name, where in (own | peers).items():
            contenders.append(Contender(name, where, setting))
            stack.callback(contenders[-1].stop)
        for workload in WORKLOADS:
            if not any(re.search(wanted_rows, row) for row in workload.rows):
                continue
            for name, results in take_turns(setting, contenders, workload):
                for row, rate_of in workload.rows.items():
                    rates[row][name].append(rate_of(results))
                    print(f"{row}, {name}: {rates[row][name][-1]:.1f}", flush=True)
            # In case a later workload fails.
            table = tabulate(rates, list(own), list(peers))
            (setting.out / "speed.md").write_text(table, encoding="utf-8")
    return tabulate(rates, list(own), list(peers))
