"""From the start of the process to its first token."""

import tempfile
import time
from pathlib import Path

from harness.checkpoint import write_checkpoint
from harness.lab import DUMMY_WEIGHTS, Lab, Row


def start(lab: Lab, model: Path, flags: tuple[str, ...]) -> Row:
    prompt = lab.prompts(model, 1, lab.plan.short)
    server = lab.start_server(model, flags)
    server.complete(prompt=prompt, max_tokens=1)
    return {
        "first_token_s": time.monotonic() - server.started,
        "loaded_s": server.loaded - server.started,
    }


def start_twice(lab: Lab, model: Path, flags: tuple[str, ...]) -> Row:
    """The first start may have to read the CUDA libraries from the disk, so the second counts."""
    cold = start(lab, model, flags)
    return start(lab, model, flags) | {"first_try_s": cold["first_token_s"]}


def real_files(lab: Lab) -> Row:
    """Files that were just written are in the page cache. The rate includes starting the GPU."""
    with tempfile.TemporaryDirectory() as folder:
        gigabytes = write_checkpoint(Path(folder), lab.plan.large) / 1e9
        row = start_twice(lab, Path(folder), ())
        lab.stop_server()
    return {"gb_per_s": gigabytes / row["loaded_s"], "gb": gigabytes} | row


def run(lab: Lab) -> None:
    lab.row("real files", real_files)
    # Last, as the next stage may want this server.
    lab.row("dummy weights", start_twice, lab.plan.large, DUMMY_WEIGHTS)
