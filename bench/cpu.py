#!/usr/bin/env python3
"""Measures Quire on the CPU through its HTTP server, taking turns with other servers.

docs/benchmarks.md has the method.
"""

import argparse
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.command import parse_command
from harness.cpu import embedding, overheads, speculation, speech, speed
from harness.cpu.setting import Setting
from harness.gguf_types import FILE_TYPES

STAGES = ["speed", "startup", "scaling", "tokenizing", "embedding", "speculation", "speech"]
BUILD = Path(__file__).resolve().parents[1] / "build"


def named(word: str) -> tuple[str, str]:
    name, _, where = word.partition("=")
    if not name or not where.strip():
        raise argparse.ArgumentTypeError(f"{word!r} must be NAME=URL or NAME=PROGRAM")
    return name, where


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"{', '.join(STAGES)}; all by default")
    add(
        "--peer",
        type=named,
        action="append",
        default=[],
        metavar="NAME=WHERE",
        help="a server's URL, or the path of llama-server, vllm or quire with any further flags",
    )
    add("--cpu-isa", action="append", default=[], help="also measure Quire with these kernels")
    add("--quire", type=Path, default=BUILD / "quire", metavar="PATH", help="the program")
    add("--out", type=Path, default=BUILD / "bench-cpu", metavar="DIR", help="for tables and logs")
    add("--threads", type=int, default=0, help="for each server; by default as Quire chooses")
    add("--rounds", type=int, default=4, help="turns of each server at each workload")
    add("--rows", default="", metavar="REGEX", help="only the rows of speed with such a name")
    add("--weights", choices=FILE_TYPES, default="bf16", help="in the speed stage")
    add("--tiny", action="store_true", help="try the stages out, with a tiny model")
    arguments = parse_command(parser, STAGES)
    if arguments.threads < 0 or arguments.rounds < 1:
        parser.error("--threads must be at least 0, and --rounds at least 1")
    names = [speed.QUIRE, *(name for name, _ in arguments.peer)]
    if len(set(names)) < len(names):
        parser.error(f"each --peer needs a name of its own, other than {speed.QUIRE}")
    return arguments


def run_stage(stage: str, setting: Setting, arguments: argparse.Namespace) -> str:
    modules = {"embedding": embedding.run, "speculation": speculation.run, "speech": speech.run}
    if stage in modules:
        return modules[stage](setting)
    if stage != "speed":
        return getattr(overheads, stage)(setting)
    program = shlex.quote(str(setting.quire))
    own = {speed.QUIRE: program}
    own |= {f"Quire, {name}": f"{program} --cpu-isa {name}" for name in arguments.cpu_isa}
    return speed.run(setting, own, dict(arguments.peer), arguments.rows)


def main() -> int:
    arguments = parse_arguments()
    # So that a run which is cut off still stops its servers.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        quire = arguments.quire.resolve()
        setting = Setting(
            quire,
            out,
            Path(scratch),
            arguments.tiny,
            arguments.threads,
            arguments.rounds,
            arguments.weights,
        )
        for stage in arguments.stages or STAGES:
            (out / f"{stage}.md").unlink(missing_ok=True)
            try:
                table = run_stage(stage, setting, arguments)
            except (RuntimeError, OSError, ImportError, subprocess.SubprocessError) as fault:
                failures += 1
                print(f"{stage} failed: {fault}", flush=True)
                continue
            (out / f"{stage}.md").write_text(table, encoding="utf-8")
            print(f"\n{table}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
