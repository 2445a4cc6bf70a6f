"""A model so small that the host would be the limit, if it were in the way."""

import contextlib
import os
import re
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime

from harness import decoding
from harness.lab import Lab, Row

Sample = tuple[float, float]  # The time on the monotonic clock, and the busy share.


def gpu_index() -> str:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0] or "0"


def parse_samples(text: str) -> list[Sample]:
    offset = time.monotonic() - time.time()
    return [
        (datetime.strptime(stamp, "%Y/%m/%d %H:%M:%S.%f").timestamp() + offset, int(percent) / 100)
        for stamp, percent in re.findall(r"^([\d/]+ [\d:.]+), (\d+)\n", text, re.MULTILINE)
    ]


@contextlib.contextmanager
def watch_gpu() -> Iterator[list[Sample]]:
    """The list is filled when the block ends. It stays empty if there is no nvidia-smi."""
    samples: list[Sample] = []
    if not shutil.which("nvidia-smi"):
        yield samples
        return
    query = ["--query-gpu=timestamp,utilization.gpu", "--format=csv,noheader,nounits"]
    with tempfile.TemporaryFile("w+") as file:
        command = ["nvidia-smi", "-i", gpu_index(), *query, "-lms", "100"]
        watcher = subprocess.Popen(command, stdout=file)
        try:
            yield samples
        finally:
            watcher.send_signal(signal.SIGINT)  # It then writes out what it has buffered.
            with contextlib.suppress(subprocess.TimeoutExpired):
                watcher.wait(1)
            watcher.kill()
            watcher.wait()
        file.seek(0)
        samples += parse_samples(file.read())


def alone(lab: Lab) -> Row:
    row = decoding.measure(lab, lab.server(lab.plan.small), 1, 2 * lab.plan.short)
    return {"tokens_per_s": 1e3 / row["ms"]} | row


def crowd(lab: Lab) -> Row:
    plan, server = lab.plan, lab.server(lab.plan.small)
    # Just long enough for the samples: a longer context gives the host more time for each step.
    prompt, output = plan.short // 4, 6 * plan.short
    with watch_gpu() as samples:
        results = lab.load(server, plan.crowd, prompt, output, "--temperature", 0)
    start, end = decoding.shared_window(decoding.token_times(results))
    shares = [share for when, share in samples if start + plan.utilization_lag <= when <= end]
    return {
        "busy": statistics.fmean(shares) if shares else None,
        "samples": len(shares),
        "tokens_per_s": results["output_throughput"],
        "median_itl_ms": results["median_itl_ms"],
        "p99_itl_ms": results["p99_itl_ms"],
    }


def run(lab: Lab) -> None:
    lab.row("batch 1", alone)
    lab.row("crowd", crowd)
