"""Whole tokenizers against the tokenizers library."""

import pytest
from text.tokenizer.probe import Refused, assert_same_as_library

from text.tokenizer import families, samples


@pytest.mark.parametrize("family", families.ALL)
def test_ids_and_text_equal_the_librarys(load_both, family):
    probe, library = load_both(family)
    added = library.get_added_tokens_decoder()
    texts = samples.texts(1, 300, [token.content for token in added.values()])
    assert_same_as_library(probe, library, [*texts, "an egret", "".join(texts)])

    assert probe.size == library.get_vocab_size()
    ids = sorted({*range(0, probe.size, 37), *added})
    for index, token in zip(ids, probe.ask("describe", ids=ids), strict=True):
        assert token["spelling"] == library.id_to_token(index)
        assert token["special"] == (index in added and added[index].special)


def test_merges_as_strings_and_as_pairs_give_the_same_ids(load_both):
    spec = families.qwen()
    as_pairs, library = load_both(spec)
    spec["model"]["merges"] = [f"{left} {right}" for left, right in spec["model"]["merges"]]
    as_strings, _ = load_both(spec)
    expected = library.encode("rippling rivers").ids
    assert len(expected) < len("rippling rivers")
    assert as_strings.encode("rippling rivers") == as_pairs.encode("rippling rivers") == expected


RUNS = ["GATTC", " ", "\n", " \t", "7", "!", "é", "\u0301\u0323", "鹭", "<|", "A"]


@pytest.mark.parametrize(
    "family", ["smollm2", "llama2", "qwen", "deepseek_v3", "mistral_nemo", "word_piece", "unigram"]
)
def test_long_runs_give_the_librarys_ids(load_both, family):
    probe, library = load_both(family)
    for text in ["GATTC" * 10_000, *(run * 3000 + "x" for run in RUNS)]:
        assert probe.encode(text) == library.encode(text).ids, ascii(text[:10])


@pytest.mark.parametrize("family", ["smollm2", "gemma", "qwen", "deepseek_v3", "mistral_nemo"])
def test_huge_runs_take_no_quadratic_time(load_both, family):
    probe, _ = load_both(family)
    for run in RUNS:
        timed = probe.ask("time", text=run * (300_000 // len(run.encode())) + "x")
        assert timed["encoding"] < 5, ascii(run)
        assert timed["same"] or (family == "qwen" and run == "\u0301\u0323")  # NFC sorts marks.


@pytest.mark.parametrize("family", ["word_piece", "unigram"])
def test_huge_words_take_no_quadratic_time(load_both, family):
    spec = families.TRAINED[family]()
    if family == "word_piece":
        spec["model"]["max_input_chars_per_word"] = 10**9
    probe, _ = load_both(spec)
    for run in [*RUNS, "a", "𐌰", " \u0301"]:
        timed = probe.ask("time", text=run * (300_000 // len(run.encode())) + "x")
        assert timed["encoding"] < 5, ascii(run)


def test_a_pattern_that_needs_a_deep_stack_gets_one(load_both):
    steps = [families.split(r"(?:ab|c)+d?"), families.byte_level()]
    probe, library = load_both(
        families.qwen() | {"pre_tokenizer": families.part("Sequence", pretokenizers=steps)}
    )
    assert_same_as_library(probe, library, ["abc" * 30_000 + "!"])


@pytest.mark.parametrize("family", ["qwen", "llama2"])
def test_threads_share_a_tokenizer(load_both, family):
    probe, library = load_both(family)
    texts = ["".join(samples.texts(seed, 100)) for seed in range(8)]
    assert probe.ask("encode_at_once", texts=texts) == [library.encode(text).ids for text in texts]


def test_text_that_is_not_utf8_is_refused(load_both):
    probe, _ = load_both("qwen")
    with pytest.raises(Refused, match="not valid UTF-8"):
        probe.ask("encode_bytes", bytes=[0x61, 0xF0, 0x9F])
