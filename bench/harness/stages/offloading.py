"""A long prefix that comes back from host memory, and weights that stay there."""

import json
import statistics
import time

from harness import decoding
from harness.lab import Lab, Row
from harness.plan import read_config
from harness.server import Server, completion_body

BLOCK = 16
REPEATS = 5


def cache_gibibytes(lab: Lab, tokens: int) -> float:
    config = read_config(lab.plan.large)
    head = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    return tokens * 4 * config["num_hidden_layers"] * config["num_key_value_heads"] * head / 2**30


def first_token(server: Server, prompt: list[int], **fields: object) -> tuple[float, Row]:
    """The milliseconds that it took, and the reply."""
    body = completion_body(prompt=prompt, max_tokens=1, **fields)
    start = time.monotonic()
    reply = server.exchange("/v1/completions", body)
    return 1e3 * (time.monotonic() - start), json.loads(reply)


def cached_tokens(reply: Row) -> int:
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def prefix_flags(lab: Lab) -> tuple[str, ...]:
    """The device has room for one such prompt, and not for a block more."""
    tokens = lab.plan.prefix + BLOCK
    sizes = ("--max-model-len", str(tokens), "--num-gpu-blocks-override", str(tokens // BLOCK))
    return ("--enable-prompt-tokens-details", "--block-size", str(BLOCK), *sizes)


def new_prompt(lab: Lab) -> list[int]:
    return lab.prompts(lab.plan.large, 1, lab.plan.prefix + 1)[0]


def recompute(lab: Lab) -> Row:
    server = lab.server(lab.plan.large, prefix_flags(lab))
    return {
        "ms": statistics.median(first_token(server, new_prompt(lab))[0] for _ in range(REPEATS))
    }


def restore(lab: Lab) -> Row:
    """Each time, a new prompt evicts the prefix, and must itself be saved to make room for it."""
    size = cache_gibibytes(lab, 4 * lab.plan.prefix)
    server = lab.server(lab.plan.large, (*prefix_flags(lab), "--kv-offloading-size", str(size)))
    kept = new_prompt(lab)
    first_token(server, kept)
    evicting, restoring = [], []
    for _ in range(REPEATS):
        evicting.append(first_token(server, new_prompt(lab))[0])
        took, reply = first_token(server, kept)
        if cached_tokens(reply) != lab.plan.prefix:
            raise ValueError(f"only {cached_tokens(reply)} tokens came back")
        restoring.append(took)
    return {"ms": statistics.median(restoring), "evicting_ms": statistics.median(evicting)}


def weights(lab: Lab, gibibytes: float) -> Row:
    server = lab.server(lab.plan.large, ("--cpu-offload-gb", str(gibibytes)))
    prompts = lab.prompts(lab.plan.large, REPEATS, lab.plan.long - 1)
    prefill = statistics.median(first_token(server, prompt)[0] for prompt in prompts)
    decode = decoding.measure(lab, server, *lab.plan.decode_cases[0])
    return {"decode_ms": decode["ms"], "prefill_ms": prefill}


def run(lab: Lab) -> None:
    lab.row("recompute", recompute)
    lab.row("restore", restore)
    lab.row("2 GiB of weights", weights, 2)
