"""The large shape with quantized weights: one sequence beside bf16, and offline throughput."""

import json

from harness import decoding
from harness.lab import Lab, Row
from harness.plan import Offline

CONTEXT = 256


def stored_as(**config: object) -> tuple[str, ...]:
    return ("--hf-overrides", json.dumps({"quantization_config": config}))


WEIGHTS = {
    "bf16": (),
    "FP8": stored_as(quant_method="fp8"),
    "4 bits": stored_as(quant_method="awq", bits=4, group_size=128),
}


def decode(lab: Lab, weights: str) -> Row:
    return decoding.measure(lab, lab.server(lab.plan.large, WEIGHTS[weights]), 1, CONTEXT)


def throughput(lab: Lab, case: Offline) -> Row:
    flags = ["--kv-cache-dtype", "fp8", "--max-num-seqs", case.sequences]
    flags += ["--input-len", case.prompt, "--output-len", case.output]
    flags += ["--dataset-name", "random", "--num-prompts", case.requests]
    results = lab.offline("throughput", lab.plan.large, *WEIGHTS["FP8"], *flags)
    return {"tokens_per_s": case.requests * case.output / results["elapsed_time"]}


def run(lab: Lab) -> None:
    for weights in WEIGHTS:
        lab.row(weights, decode, weights)
    for case in lab.plan.offline_cases:
        lab.row(case.name, throughput, case)
