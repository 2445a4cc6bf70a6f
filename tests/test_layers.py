"""Includes point down only. The table is that of docs/architecture.md."""

import re
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src"

MAY_INCLUDE = {
    "base": [],
    "hub": ["base"],
    "text": ["base"],
    "media": ["base"],
    "program": ["base"],
    "models": ["program", "hub", "media"],
    "backends": ["program"],
    "engine": ["program"],
    "cluster": ["program"],
    "serving": ["text", "models", "backends", "engine", "cluster"],
    "server": ["serving"],
    "cli": ["server"],
    "library": ["cli"],
    "python": ["library"],
}


def reachable(layer):
    return {layer}.union(*(reachable(lower) for lower in MAY_INCLUDE[layer]))


def test_includes_point_down():
    for file in SOURCE.rglob("*"):
        if file.suffix not in (".h", ".cpp", ".cu", ".cuh"):
            continue
        path, text = file.relative_to(SOURCE), file.read_text()
        included = set(re.findall(r'^#include "(\w+)/', text, re.MULTILINE))
        assert included <= reachable(path.parts[0]), path
        if not path.is_relative_to("backends/cuda"):
            assert not re.search(r"^#include <(cuda|cublas)", text, re.MULTILINE), path
