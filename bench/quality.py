#!/usr/bin/env python3
"""Measures what quantization costs a model, as perplexity and KL divergence from the plain one.

docs/benchmarks.md has the method.
"""

import argparse
import json
import math
import shlex
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

from harness import markdown
from harness.server import Server

BUILD = Path(__file__).resolve().parents[1] / "build"
OPENING = 16  # Tokens of the text that the plain model continues.

Tokens = list[int]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("plain", metavar="MODEL", help="the model to compare with, and any flags, as one word")
    add("variants", nargs="+", metavar="VARIANT", help="likewise, with the same tokenizer")
    add("--text", type=Path, metavar="FILE", help="by default, Python's language reference")
    add("--pieces", type=int, default=16, help="of the text, spread evenly over it")
    add("--length", type=int, default=256, help="tokens in a piece")
    add("--quire", type=Path, default=BUILD / "quire", metavar="PATH", help="the program")
    arguments = parser.parse_args()
    if arguments.pieces < 2 or arguments.length <= OPENING:
        parser.error(f"--pieces must be at least 2, and --length over {OPENING}")
    return arguments


def ask(server: Server, route: str, **fields: object) -> Any:
    return json.loads(server.exchange(route, json.dumps(fields).encode()))


def cut_pieces(server: Server, text: str, count: int, length: int) -> list[Tokens]:
    """Each starts with what the tokenizer puts before a text, such as BOS."""
    tokens = ask(server, "/tokenize", prompt=text, add_special_tokens=False)["tokens"]
    if len(tokens) < count * length:
        raise RuntimeError(f"the text has {len(tokens)} tokens, and {count * length} are needed")
    framed = ask(server, "/tokenize", prompt=text)["tokens"]
    start = framed[: framed.index(tokens[0])]
    return [(start + tokens[i * (len(tokens) // count) :])[:length] for i in range(count)]


def continue_openings(server: Server, pieces: list[Tokens]) -> list[Tokens]:
    """Draws from the model's whole distribution, whatever its own defaults are."""
    draws = {"temperature": 1, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
    rest = {"max_tokens": len(pieces[0]) - OPENING, "ignore_eos": True, "return_token_ids": True}

    def draw(seed: int, piece: Tokens) -> Tokens:
        reply = ask(server, "/v1/completions", prompt=piece[:OPENING], seed=seed, **draws, **rest)
        return [*piece[:OPENING], *reply["choices"][0]["token_ids"]]

    return [draw(seed, piece) for seed, piece in enumerate(pieces)]


def logprobs(server: Server, pieces: list[Tokens], first: int) -> list[list[float]]:
    reply = ask(server, "/v1/completions", prompt=pieces, max_tokens=1, prompt_logprobs=0)
    return [
        [choice["prompt_logprobs"][i][str(piece[i])]["logprob"] for i in range(first, len(piece))]
        for piece, choice in zip(pieces, reply["choices"], strict=True)
    ]


def divergence(plain: list[float], variant: list[float]) -> float:
    """For tokens drawn from `plain`. The added term has a mean of 0, and cancels most noise."""
    gaps = (theirs - ours for ours, theirs in zip(plain, variant, strict=True))
    return statistics.fmean(math.expm1(gap) - gap for gap in gaps)


def measure(arguments: argparse.Namespace, log: Path) -> list[list[str]]:
    text = arguments.text.read_text() if arguments.text else "\n".join(topics.values())
    pieces: list[Tokens] = []
    scores, rows = [], []
    for words in [arguments.plain, *arguments.variants]:
        model, *flags = shlex.split(words)
        with closing(Server(arguments.quire, Path(model), tuple(flags), log)) as server:
            if not pieces:
                pieces = cut_pieces(server, text, arguments.pieces, arguments.length)
                drawn = continue_openings(server, pieces)
            loss = -statistics.fmean(map(statistics.fmean, logprobs(server, pieces, 1)))
            scores.append(logprobs(server, drawn, OPENING))
        each = list(map(divergence, scores[0], scores[-1]))
        error = statistics.stdev(each) / math.sqrt(len(each))
        kl = f"{statistics.fmean(each):.4f} ± {error:.4f}"
        rows.append([f"`{words}`", f"{math.exp(loss):.2f}", kl])
    return rows


def main() -> int:
    arguments = parse_arguments()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            rows = measure(arguments, Path(scratch) / "quire.log")
    except (RuntimeError, OSError) as fault:
        print(f"quality.py: {fault}", file=sys.stderr)
        return 1
    print(markdown.table(["Model", "Perplexity", "KL divergence, nats"], rows), end="")
    return 0


if __name__ == "__main__":
    sys.exit(main())
