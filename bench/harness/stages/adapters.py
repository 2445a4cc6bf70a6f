"""What it costs to serve many LoRA adapters at once."""

import json
import tempfile
from pathlib import Path

from harness.checkpoint import list_tensors, random_block, write_shard
from harness.lab import Lab, Row
from harness.plan import read_config

RANK = 16


def write_adapter(folder: Path, shape: Path) -> None:
    """On all seven projections of every layer."""
    tensors = {}
    for name, sizes in list_tensors(read_config(shape)).items():
        if name.endswith("_proj.weight"):
            stem = "base_model.model." + name.removesuffix(".weight")
            tensors[stem + ".lora_A.weight"] = [RANK, sizes[1]]
            tensors[stem + ".lora_B.weight"] = [sizes[0], RANK]
    write_shard(folder / "adapter_model.safetensors", tensors, random_block())
    (folder / "adapter_config.json").write_text(json.dumps({"r": RANK, "lora_alpha": RANK}))


def throughput(lab: Lab, flags: tuple[str, ...], names: list[str], prompt: int, output: int) -> Row:
    server, batch = lab.server(lab.plan.large, flags), lab.plan.crowd // 4
    options = ["--max-concurrency", str(batch)]
    options += ["--lora-assignment", "round-robin", "--lora-modules", *names] if names else []
    lab.load(server, batch, 8, 8, *options)  # Fills the slots.
    results = lab.load(server, 3 * batch, prompt, output, *options)
    return {"tokens_per_s": results["output_throughput"], "tpot_ms": results["median_tpot_ms"]}


def run(lab: Lab) -> None:
    plan = lab.plan
    names = [f"adapter-{i}" for i in range(max(plan.crowd // 16, 2))]
    with tempfile.TemporaryDirectory() as folder:
        # Each name gets a slot of its own, so the device reads as much as for different files.
        write_adapter(Path(folder), plan.large)
        enabled: tuple[str, ...] = (
            "--enable-lora",
            "--max-loras",
            str(len(names)),
            "--lora-modules",
        )
        enabled += tuple(f"{name}={folder}" for name in names)
        for row, flags, used in [
            ("base", (), []),
            ("unused", enabled, []),
            ("adapted", enabled, names),
        ]:
            lab.row(row, throughput, flags, used, plan.short, plan.short)
            lab.row(row + ", long", throughput, flags, used, plan.long // 2, plan.short * 4)
