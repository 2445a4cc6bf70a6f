"""Servers whose model runs in processes of its own."""

import re
import time
from pathlib import Path


def on_ranks(target, tp=1, pp=1, dp=1, nodes=1):
    """Flags for that many ranks. On a GPU, they all share the first."""
    flags = ["-tp", tp, "-pp", pp, "-dp", dp]
    if target == "cuda":
        flags += ["--device-ids", ",".join("0" * (tp * pp * dp // nodes))]
    return flags


def rank_processes(server):
    """The process of each rank that it has started."""
    found = re.findall(r"Started rank (\d+) as process (\d+)", server.log())
    return {int(rank): int(process) for rank, process in found}


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def metric(server, name):
    """Its value for each replica."""
    lines = re.findall(rf'^vllm:{name}{{engine="(\d+)".* (\S+)$', server.get("/metrics").text, re.M)
    return [float(value) for _, value in sorted(lines)]
