"""What sampling and a JSON schema cost a full batch, against greedy decoding."""

import json

from harness import decoding
from harness.lab import Lab, Row

# Every value is bounded, so that a random model moves on through the grammar's states. The list is
# too long for any output to finish.
FIELDS = {
    "name": {"type": "string", "maxLength": 40},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "role": {"enum": ["keeper", "pilot", "harbourmaster"]},
    "active": {"type": "boolean"},
    "tags": {"type": "array", "items": {"type": "string", "maxLength": 16}, "maxItems": 3},
}
PERSON = {"type": "object", "properties": FIELDS, "required": list(FIELDS)}
SCHEMA = {"type": "array", "items": PERSON, "minItems": 50}


def structured(**options: bool) -> tuple[str, str]:
    # Without ignore_eos, an output that did finish would be noticed.
    body = {"structured_outputs": {"json": SCHEMA} | options, "ignore_eos": False}
    return "--extra-body", json.dumps(body)


KINDS = {
    "greedy": (),
    "top-p": ("--temperature", 0.8, "--top-p", 0.95),
    "schema": structured(),
    # A random model spends most of its tokens on whitespace if it may, and a real one on values.
    "compact schema": structured(disable_any_whitespace=True),
}


def measure(lab: Lab, flags: tuple[object, ...]) -> Row:
    plan, server = lab.plan, lab.server(lab.plan.large)
    # Compiles the grammar, and captures any graphs.
    lab.load(server, plan.crowd, 8, plan.reach // 2, "--temperature", 0, *flags)
    row = decoding.measure(lab, server, plan.crowd, plan.short + plan.reach, *flags)
    # By the mean, since the median would hide the steps that a sequence sits out for its mask.
    return {"tokens_per_s": plan.crowd * 1e3 / row["mean_ms"]} | row


def run(lab: Lab) -> None:
    for name, flags in KINDS.items():
        lab.row(name, measure, flags)
