#!/usr/bin/env python3
"""Measures Quire on a GPU through its HTTP server, and compares it with its speed targets.

Each row goes into DIR/results.json as it ends. Rows that an earlier run left there are kept,
unless their stage runs again. docs/benchmarks.md has the method.
"""

import argparse
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from harness import plan, targets
from harness.command import parse_command
from harness.lab import Lab
from harness.stages import (
    adapters,
    baseline,
    invariant,
    mixture,
    offloading,
    quantized,
    ranks,
    sampling,
    serving,
    small,
    speculation,
    startup,
    steps,
)

# In this order, neighbours can share a server.
STAGES: dict[str, Callable[[Lab], None]] = {
    "baseline": baseline.run,
    "startup": startup.run,
    "small": small.run,
    "sampling": sampling.run,
    "invariant": invariant.run,
    "steps": steps.run,
    "serving": serving.run,
    "mixture": mixture.run,
    "quantized": quantized.run,
    "adapters": adapters.run,
    "speculation": speculation.run,
    "offloading": offloading.run,
    "ranks": ranks.run,
}

BUILD = Path(__file__).resolve().parents[1] / "build"


def visible_gpu() -> str:
    """Cards of one model differ by a few percent, so figures compare only within a card."""
    if not shutil.which("nvidia-smi"):
        return "an unknown device"
    query = ["--query-gpu=name,uuid", "--format=csv,noheader"]
    return subprocess.check_output(
        ["nvidia-smi", "-i", small.gpu_index(), *query], text=True
    ).strip()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"{', '.join(STAGES)}; all by default")
    add("--quire", type=Path, default=BUILD / "quire", metavar="PATH", help="the program")
    add("--out", type=Path, metavar="DIR", help="by default build/bench, or build/bench-tiny")
    add("--rows", metavar="REGEX", help="run only the rows with such a name, and keep the others")
    add("--tiny", action="store_true", help="try the stages out on the CPU, with a tiny model")
    arguments = parse_command(parser, STAGES)
    try:
        re.compile(arguments.rows or "")
    except re.error as fault:
        parser.error(f"--rows is not a regular expression: {fault}")
    arguments.out = arguments.out or BUILD / ("bench-tiny" if arguments.tiny else "bench")
    device = "the CPU, with --tiny" if arguments.tiny else visible_gpu()
    label = arguments.out / "device.txt"
    if label.exists() and label.read_text() != device:
        parser.error(f"{arguments.out} has figures from {label.read_text()}: name another --out")
    arguments.out.mkdir(parents=True, exist_ok=True)
    label.write_text(device)
    if not arguments.stages:
        arguments.stages = [name for name in STAGES if not (arguments.tiny and name == "baseline")]
    return arguments


def main() -> int:
    arguments = parse_arguments()
    # So that a run which is cut off still stops its server and prints its figures.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    chosen = plan.TINY if arguments.tiny else plan.FULL
    lab = Lab(arguments.quire.resolve(), arguments.out, chosen, arguments.rows)
    try:
        for name in arguments.stages:
            start = time.monotonic()
            lab.run_stage(name, STAGES[name])
            print(f"{name} took {time.monotonic() - start:.0f} s\n", flush=True)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        lab.stop_server()
        summary = targets.summarize(lab.results, baseline.read(lab.out), chosen)
        (lab.out / "targets.md").write_text(summary)
        print(summary, end="", flush=True)
    return 1 if lab.failures else 0


if __name__ == "__main__":
    sys.exit(main())
