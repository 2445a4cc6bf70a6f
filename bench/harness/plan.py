"""What is measured: at full size for a GPU, and scaled down to try the stages out."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SHAPES = Path(__file__).resolve().parents[1] / "shapes"

Case = tuple[int, int]

# (sequences, context)
DECODE_CASES = [
    (1, 256),
    (1, 8192),
    (8, 1024),
    (32, 1024),
    (64, 1024),
    (128, 1024),
    (200, 192),
    (256, 1024),
]
# (sequences, prompt length)
PREFILL_CASES = [(1, 128), (1, 2048), (4, 2048)]


@dataclass(frozen=True)
class Offline:
    """A row of FP8 throughput. Few enough sequences run at once that the cache holds them whole."""

    prompt: int
    output: int
    requests: int
    sequences: int
    target: int  # Output tokens a second.

    @property
    def name(self) -> str:
        return f"throughput {self.prompt}/{self.output}"


# The targets are TensorRT-LLM's published figures.
OFFLINE_CASES = [
    Offline(128, 128, 8192, 2048, 28_312),
    Offline(1000, 1000, 1000, 500, 15_220),
    Offline(2048, 128, 900, 450, 3_450),
]


@dataclass(frozen=True)
class Plan:
    large: Path
    small: Path
    mixture: Path
    server_flags: tuple[str, ...]
    step_tokens: int  # The server's budget for a step. A rough figure will do.
    decode_cases: list[Case]
    prefill_cases: list[Case]
    mixture_cases: list[Case]
    offline_cases: list[Offline]
    reach: int  # A decode row spans at least about this many tokens on each side of its context.
    crowd: int  # The size of a full batch.
    short: int  # The lengths of prompts and outputs.
    long: int
    prefix: int  # One that is worth keeping in host memory.
    concurrencies: list[int]
    utilization_lag: float  # The most seconds that a sample of nvidia-smi looks back.


FULL = Plan(
    large=SHAPES / "llama-3.1-8b",
    small=SHAPES / "qwen3-0.6b",
    mixture=SHAPES / "qwen3-30b-a3b",
    server_flags=("--device", "cuda"),  # Only so that a missing GPU is an error.
    step_tokens=8192,
    decode_cases=DECODE_CASES,
    prefill_cases=PREFILL_CASES,
    mixture_cases=[(1, 1024), (64, 1024)],
    offline_cases=OFFLINE_CASES,
    reach=48,
    crowd=256,
    short=128,
    long=2048,
    prefix=16384,
    concurrencies=[1, 16, 64, 200],
    utilization_lag=1.0,
)

TINY = Plan(
    large=SHAPES / "tiny",
    small=SHAPES / "tiny",
    mixture=SHAPES / "tiny-mixture",
    server_flags=("--device", "cpu", "--threads", "1", "--max-num-batched-tokens", "256"),
    step_tokens=256,
    decode_cases=[(1, 256), (4, 256)],
    prefill_cases=[(1, 16), (4, 64)],
    mixture_cases=[(1, 32), (4, 32)],
    offline_cases=[Offline(16, 8, 8, 4, 1)],
    reach=192,  # Steps are so short that a busy host delays a request by dozens of them.
    crowd=8,
    short=128,
    long=256,
    prefix=512,
    concurrencies=[1, 4],
    utilization_lag=0.0,
)


def read_config(shape: Path) -> dict[str, Any]:
    return json.loads((shape / "config.json").read_text())
