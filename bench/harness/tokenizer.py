"""A made-up byte-level BPE tokenizer, for a shape that has none.

The cost of a grammar depends on the vocabulary, so this one has the kinds of token that real ones
have: words, numbers, runs of punctuation and of space, other scripts, and parts of characters.
"""

import json
import random
from itertools import product
from pathlib import Path

SPECIAL = ["<|begin|>", "<|end|>"]
SPLIT = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"

ONSETS = ["", *"tsrnlcdmpbfghvwk", "st", "pr", "tr", "ch", "th"]
SYLLABLES = ["".join(parts) for parts in product(ONSETS, "eaiou", ["", *"nrstl"])]
PUNCTUATION = "\"\"''(()){}[],,..::;;/\\-_=*<>#$!?"
CYRILLIC = [chr(code) for code in range(0x430, 0x450)]
HAN = [chr(code) for code in range(0x4E00, 0x4E00 + 3000)]


def byte_spellings() -> list[str]:
    """The printable character that stands for each byte."""
    plain = {*range(33, 127), *range(161, 173), *range(174, 256)}
    others = iter(range(256, 512))
    return [chr(byte if byte in plain else next(others)) for byte in range(256)]


def draw_pieces(source: random.Random) -> list[str]:
    kind = source.random()
    space = [" "] if source.random() < 0.55 else []
    if kind < 0.72:
        word = source.choices(SYLLABLES, k=source.choice([1, 2, 2, 2, 3, 3]))
        if source.random() < 0.25:
            word[0] = word[0].capitalize()
        return space + word
    if kind < 0.80:
        ending = ["\n"] if source.random() < 0.2 else []
        return space + source.choices(PUNCTUATION, k=source.randint(1, 3)) + ending
    if kind < 0.82:
        return source.choices("0123456789", k=3)
    if kind < 0.825:
        return [source.choice("  \t")] * source.randint(1, 64) + ["\n"] * source.randint(0, 2)
    if kind < 0.92:
        return space + source.choices(CYRILLIC, k=source.randint(2, 4))
    return source.choices(HAN, k=source.randint(1, 2))


def make_merges(count: int) -> list[tuple[bytes, bytes]]:
    merges: dict[bytes, tuple[bytes, bytes]] = {}

    def join(pieces: list[bytes]) -> bytes:
        token = pieces[0]
        for piece in pieces[1:]:
            merges.setdefault(token + piece, (token, piece))
            token += piece
        return token

    source = random.Random(0)
    while len(merges) < count:
        join([join([bytes([byte]) for byte in piece.encode()]) for piece in draw_pieces(source)])
    return list(merges.values())[:count]


def write_tokenizer(folder: Path, size: int) -> None:
    table = dict(enumerate(byte_spellings()))
    merges = [
        [part.decode("latin-1").translate(table) for part in merge]
        for merge in make_merges(size - len(table) - len(SPECIAL))
    ]
    tokens = [*table.values(), *map("".join, merges)]
    switches = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    bytewise = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": False,
    }
    split = {"type": "Split", "pattern": {"Regex": SPLIT}, "behavior": "Isolated", "invert": False}
    document = {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": content, "special": True} | switches
            for number, content in enumerate(SPECIAL, len(tokens))
        ],
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, bytewise]},
        "decoder": bytewise,
        "model": {
            "type": "BPE",
            "ignore_merges": True,
            "vocab": {token: number for number, token in enumerate(tokens)},
            "merges": merges,
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(document))
    settings = {"bos_token": SPECIAL[0], "eos_token": SPECIAL[1]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
