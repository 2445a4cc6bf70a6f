"""The incremental detokenizer, and decoding ids that no text gave."""

import random
import re

import pytest

from text.tokenizer import samples

KINDS = ["smollm2", "qwen", "llama2", "gemma"]
BYTE_FALLBACK = ["llama2", "gemma"]


def random_ids(rng, probe, library):
    """Rich in single bytes, special tokens and padding ids."""
    special = list(library.get_added_tokens_decoder())
    pools = [range(probe.size), range(270), special, range(probe.size, probe.size + 64)]
    return [rng.choice(pool) for pool in rng.choices(pools, [4, 6, 1, 1], k=rng.randint(0, 12))]


@pytest.mark.parametrize("family", KINDS)
def test_a_character_split_across_tokens_arrives_whole(load_both, family):
    probe, library = load_both(family)
    text = "ᚠ𓅓🪿é𐌰"
    ids = library.encode(text, add_special_tokens=False).ids
    pieces = probe.stream(ids)
    assert "" in pieces[:-1]
    assert "".join(pieces) == text
    assert pieces[-1] == ""

    token_bytes = b"".join(bytes(token["bytes"]) for token in probe.ask("describe", ids=ids))
    assert token_bytes.removeprefix(b" ") == text.encode()


@pytest.mark.parametrize("family", KINDS)
def test_a_stream_continues_its_prompt_from_any_token(load_both, family):
    probe, library = load_both(family)
    for text in samples.texts(4, 15):
        ids = library.encode(text).ids
        whole = library.decode(ids, skip_special_tokens=True)
        for cut in range(min(len(ids), 30)):
            # Without finish(), so a character that the cut divides is left to the continuation.
            start = "".join(probe.stream(ids[:cut], skip=True)[:-1])
            assert start + "".join(probe.stream(ids[cut:], ids[:cut], skip=True)) == whole


@pytest.mark.parametrize("family", KINDS)
@pytest.mark.parametrize("skip", [False, True])
def test_random_ids(load_both, family, skip):
    probe, library = load_both(family)
    rng = random.Random(5)
    for _ in range(500):
        prompt, ids = random_ids(rng, probe, library), random_ids(rng, probe, library)
        whole = probe.decode(prompt + ids, skip)
        expected = library.decode(prompt + ids, skip_special_tokens=skip)
        if family in BYTE_FALLBACK and "\ufffd" in expected:
            # Where the library replaces a whole run of bytes, its sound characters may remain.
            assert re.fullmatch(re.sub("\ufffd+", ".+", re.escape(expected)), whole, re.DOTALL)
        else:
            assert whole == expected

        start, rest = probe.decode(prompt, skip), "".join(probe.stream(ids, prompt, skip))
        if start + rest != whole:
            # Only because the stream finished a character that the prompt had begun.
            *pieces, unfinished = probe.stream(prompt, skip=skip)
            assert unfinished and not rest.startswith("\ufffd")
            assert "".join(pieces) + rest == whole


def test_a_broken_byte_does_not_spoil_its_neighbours(load_both):
    probe, library = load_both("llama2")
    ids = [library.token_to_id(f"<0x{byte:02X}>") for byte in b"\n\xff\xc3\xa9\xf0\x9f"]
    assert probe.stream(ids) == ["\n", "\ufffd", "", "é", "", "", "\ufffd\ufffd"]


def test_the_leading_space_is_dropped_only_at_the_start_of_the_text(load_both):
    probe, library = load_both("llama2")
    bos, *word = library.encode("heron").ids
    assert "".join(probe.stream(word)) == "heron"
    assert "".join(probe.stream(word, [bos], skip=True)) == "heron"
    assert "".join(probe.stream(word, [bos], skip=False)) == " heron"
    assert "".join(probe.stream(word, [*word, *[bos] * 50], skip=True)) == " heron"


def test_ids_outside_the_vocabulary_give_nothing(load_both):
    probe, _ = load_both("qwen")
    ids = [probe.size, 2**31 - 1, -1]
    assert probe.stream(ids) == [""] * 4
    assert probe.ask("describe", ids=ids) == [{"spelling": "", "bytes": [], "special": False}] * 3
