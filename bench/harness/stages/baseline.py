"""The card's limits, and a PyTorch step to compare with."""

import json
import subprocess
import sys
from pathlib import Path

from harness.lab import Lab, Row

SCRIPT = Path(__file__).resolve().parents[2] / "gpu_baseline.py"
FILE = "baseline.json"


def read(out: Path) -> list[Row]:
    """The baseline's steps, or none if it has not run."""
    return json.loads((out / FILE).read_text())["steps"] if (out / FILE).exists() else []


def measure(lab: Lab) -> Row:
    lab.stop_server()  # It holds nearly all of the GPU's memory.
    subprocess.run([sys.executable, SCRIPT, lab.out / FILE], check=True)
    limits = json.loads((lab.out / FILE).read_text())
    return {"tb_per_s": limits["bytes_per_s"] / 1e12, "tflops": limits["flops"] / 1e12}


def run(lab: Lab) -> None:
    lab.row("limits", measure)
