"""What speculation costs. A random model that samples accepts no draft, so it gains nothing."""

import json
import statistics
import tempfile
from pathlib import Path

from harness.lab import Lab, Row
from harness.plan import read_config

DRAFTS = 4


def write_head(folder: Path, shape: Path) -> None:
    """The config of an EAGLE-3 head, of the size that is published for Llama-3.1-8B."""
    config = read_config(shape)
    layers = config["num_hidden_layers"]
    config["eagle_aux_hidden_state_layer_ids"] = [layers // 16, layers // 2, layers * 15 // 16 - 1]
    config |= {"num_hidden_layers": 1, "draft_vocab_size": config["vocab_size"] // 4}
    (folder / "config.json").write_text(json.dumps(config))


def alone(lab: Lab, flags: tuple[str, ...], context: int) -> Row:
    """A step sends one chunk, however many tokens it has."""
    plan, server = lab.plan, lab.server(lab.plan.large, flags)
    reach = 2 * plan.reach if context > 2 * plan.reach else plan.reach
    results = lab.load(server, 1, context - reach, 2 * reach, "--temperature", 1)
    return {
        "step_ms": 1e3 * statistics.median(results["itls"][0]),
        "tokens_per_s": 1e3 / results["mean_tpot_ms"],
        "steps": len(results["itls"][0]),
    }


def saturated(lab: Lab, flags: tuple[str, ...], temperature: float) -> Row:
    plan, server = lab.plan, lab.server(lab.plan.large, flags)
    options = ("--max-concurrency", plan.crowd, "--temperature", temperature)
    results = lab.load(server, 3 * plan.crowd, plan.short, plan.short, *options)
    drafted, accepted = (results.get(f"spec_decode_{n}_tokens", 0) for n in ("draft", "accepted"))
    return {"tokens_per_s": results["output_throughput"], "drafted": drafted, "accepted": accepted}


def contexts(lab: Lab) -> list[int]:
    return [context for sequences, context in lab.plan.decode_cases if sequences == 1]


def run(lab: Lab) -> None:
    with tempfile.TemporaryDirectory() as head:
        write_head(Path(head), lab.plan.large)
        ngram = {"method": "ngram", "prompt_lookup_min": 2, "prompt_lookup_max": 5}
        eagle3 = {"method": "eagle3", "model": head}
        fixed = {"num_speculative_tokens": DRAFTS, "adaptive": False}
        configs: dict[str, dict[str, object]] = {
            "plain": {},
            "ngram": {**ngram},
            "eagle3": {**eagle3},
            "four drafts": {**ngram, **fixed},
            "four drafts by eagle3": {**eagle3, **fixed},
        }
        for name, config in configs.items():
            flags = ("--speculative-config", json.dumps(config)) if config else ()
            for context in contexts(lab):
                lab.row(f"{name} 1x{context}", alone, flags, context)
            if "adaptive" not in config:
                lab.row(f"{name} saturated", saturated, flags, 1)
                # A greedy random model repeats itself, which tempts a lookup.
                lab.row(f"{name} saturated, greedy", saturated, flags, 0)
