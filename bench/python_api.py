#!/usr/bin/env python3
"""Compares `LLM.generate` with `quire bench throughput`, on prompts of the same shape.

Run it with the Python that has Quire. Other flags go to the engine, as in `--device cuda`.
"""

import argparse
import json
import multiprocessing
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness.plan import SHAPES, read_config
from harness.tokenizer import write_tokenizer


def time_command(case: argparse.Namespace, flags: list[str], folder: Path) -> float:
    file = folder / "result.json"
    command = [sys.executable, "-m", "quire", "bench", "throughput", *flags, "--output-json", file]
    command += ["--num-prompts", case.prompts, "--input-len", case.input_len]
    command += ["--output-len", case.output_len]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    return json.loads(file.read_text())["elapsed_time"]


def time_python(case: argparse.Namespace, flags: list[str], tokenizer: Path) -> float:
    """Unlike the command, it also makes the text, and shows a progress bar."""
    from quire import LLM, EngineArgs, SamplingParams

    parser = EngineArgs.add_cli_args(argparse.ArgumentParser())
    settings = parser.parse_args([*flags, "--tokenizer", str(tokenizer)])
    llm = LLM.from_engine_args(EngineArgs.from_cli_args(settings))
    draws, tokens = random.Random(0), range(read_config(case.shape)["vocab_size"])
    prompts = [draws.choices(tokens, k=case.input_len) for _ in range(case.prompts)]
    start = time.perf_counter()
    results = llm.generate(prompts, SamplingParams(max_tokens=case.output_len, ignore_eos=True))
    seconds = time.perf_counter() - start
    assert all(len(result.outputs[0].token_ids) == case.output_len for result in results)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--shape", type=Path, default=SHAPES / "qwen3-0.6b")
    parser.add_argument("--prompts", type=int, default=16)
    parser.add_argument("--input-len", type=int, default=128)
    parser.add_argument("--output-len", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    case, flags = parser.parse_known_args()
    flags += ["--model", str(case.shape), "--load-format", "dummy"]
    tokens, ratios = case.prompts * case.output_len, []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_tokenizer(folder, read_config(case.shape)["vocab_size"])
        for _ in range(case.rounds):
            command = time_command(case, flags, folder)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                python = process.submit(time_python, case, flags, folder).result()
            print(f"Output tokens/s: command {tokens / command:.1f}, Python {tokens / python:.1f}")
            ratios.append(command / python)
    print(f"Python over the command, the median of the rounds: {statistics.median(ratios):.3f}")


if __name__ == "__main__":
    main()
