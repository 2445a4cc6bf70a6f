"""Pairs of texts and truncation, against the tokenizers library."""

import itertools
import random

import pytest
from text.tokenizer.families import add_token, byte_level, part
from text.tokenizer.probe import Refused

from text.tokenizer import families, samples

SIDES = [("start", "right"), ("end", "left")]


def pair_template(pair):
    """`pair` is like "s:0 A:0 B:1", where s is a special token of two ids."""
    items = [
        {"SpecialToken" if name == "s" else "Sequence": {"id": name, "type_id": int(kind)}}
        for name, kind in (item.split(":") for item in pair.split())
    ]
    processor = families.template("s", "A", ids={"s": [2, 3]}) | {"pair": items}
    processor["special_tokens"]["s"]["tokens"] = ["[CLS]", "[SEP]"]
    return processor


def expected(library, *texts, add=True):
    encoding = library.encode(*texts, add_special_tokens=add)
    return encoding.ids, encoding.type_ids


@pytest.mark.parametrize(
    "processor",
    [
        None,
        byte_level(),
        part("BertProcessing", cls=["[CLS]", 2], sep=["[SEP]", 3]),
        part(
            "RobertaProcessing",
            cls=["[CLS]", 2],
            sep=["[SEP]", 3],
            trim_offsets=True,
            add_prefix_space=False,
        ),
        *map(pair_template, ["s:0 A:0 s:1 B:1", "A:0 B:0 s:0", "B:0 s:0 A:1", "s:1 A:1 B:1"]),
        part("Sequence", processors=[byte_level(), pair_template("A:0 s:0 B:1 s:1")]),
    ],
)
def test_templates(load_both, processor):
    probe, library = load_both(families.word_piece() | {"post_processor": processor})
    for *texts, add in itertools.product(["", "the heron"], ["", "rivers"], [True, False]):
        assert probe.encode_input(*texts, add=add) == expected(library, *texts, add=add)


@pytest.mark.parametrize(
    ("processor", "message"),
    [
        (pair_template("A:0 B:1 s:0"), r"pair\[2\].SpecialToken.type_id is 0, but token types"),
        (pair_template("A:0 B:2"), r"pair\[1\].Sequence.type_id is 2"),
        (pair_template("A:0 s:0"), "must hold each text exactly once"),
        (part("Sequence", processors=[pair_template("A:0 B:1")] * 2), "more than one template"),
    ],
)
def test_an_unusable_template_fails_only_pairs(write_folder, open_probe, processor, message):
    probe = open_probe(
        write_folder(tokenizer=families.word_piece() | {"post_processor": processor})
    )
    assert probe.encode("")[:2] == [2, 3]
    for options in [{}, {"most": 9}]:
        with pytest.raises(Refused, match=f"cannot encode a pair of texts: .*{message}"):
            probe.encode_input("a", "b", **options)


@pytest.mark.parametrize(("keep", "direction"), SIDES)
def test_every_way_to_share_a_few_tokens(load_both, keep, direction):
    probe, library = load_both("word_piece")
    for most, first, second in itertools.product(range(3, 10), range(9), range(9)):
        library.enable_truncation(most, direction=direction)
        # The spaces keep the number of bytes from telling which text has more tokens.
        texts = "12,3.4-5!6"[1 : first + 1] + " " * (second % 3 * 9), "()[]{}?!"[:second]
        assert probe.encode_input(*texts, most=most, keep=keep) == expected(library, *texts)


@pytest.mark.parametrize("family", ["word_piece", "unigram", "qwen", "phi4", "llama2", "roberta"])
def test_long_texts(load_both, family):
    probe, library = load_both(family)
    added = [token.content for token in library.get_added_tokens_decoder().values()]
    texts, rng = samples.texts(11, 200, added), random.Random(12)
    for _ in range(20):
        given = ["".join(rng.sample(texts, rng.randint(1, 30))) for _ in range(rng.randint(1, 2))]
        most, (keep, direction) = rng.randint(4, 2000), rng.choice(SIDES)
        library.enable_truncation(most, direction=direction)
        # Llama 2's test template has no place for a second text.
        given = given[:1] if family in ("llama2", "unigram") else given
        assert probe.encode_input(*given, most=most, keep=keep) == expected(library, *given)


@pytest.mark.parametrize(("content", "flags"), [("a b", {}), ("a", {"rstrip": True})])
def test_no_cut_divides_an_added_token(load_both, content, flags):
    spec = families.qwen()
    add_token(spec, content, **flags)
    probe, library = load_both(spec)
    assert probe.encode("a b" * 2000) == library.encode("a b" * 2000).ids


@pytest.mark.parametrize(
    ("settings", "content", "flags"),
    [
        ({}, "ab", {"lstrip": True}),
        ({"clean": False}, "\t", {"normalized": True}),
        ({"clean": False, "lowercase": False}, "ab", {"normalized": True}),
        ({"chinese": False}, "ab", {}),
        ({}, "ab", {"single_word": True}),
        ({}, "a河", {}),
        ({}, "a\n", {}),
    ],
)
def test_bert_on_texts_with_no_spaces(load_both, settings, content, flags):
    spec = families.word_piece() | {"normalizer": families.bert_normalizer(**settings)}
    add_token(spec, content, **flags)
    probe, library = load_both(spec)
    rng = random.Random(13)
    parts = [*"\n\r\t\0河边\uf900\U00020000한aΣ.\u0301\u0323", "[MASK]", content, content]
    for _ in range(20):
        text = "".join(rng.choices(parts, k=3000))
        most, (keep, direction) = rng.randint(500, 3000), rng.choice(SIDES)
        library.enable_truncation(most, direction=direction)
        assert probe.encode_input(text, most=most, keep=keep) == expected(library, text)


@pytest.mark.parametrize(
    ("family", "phrase"),
    [
        ("word_piece", "The heron waited by the rippling rivers. "),
        ("word_piece", "The\nheron\nwaited\nby\nthe\nrivers\n"),
        ("word_piece", "苍鹭站在河边等待着鱼"),
        ("qwen", "The heron waited by the rippling rivers. "),
    ],
)
def test_a_huge_text_is_not_encoded_whole(load_both, family, phrase):
    probe, _ = load_both(family)
    text = phrase * 25_000

    def seconds(*texts, **options):
        return probe.ask("encode_input", texts=texts, **options)["seconds"]

    whole = seconds(text)
    for keep, texts in itertools.product(["start", "end"], [[text], [text[:999], text]]):
        assert min(seconds(*texts, most=most, keep=keep) for most in (64, 65)) < whole / 5


def test_the_files_choose_the_side(write_folder, open_probe):
    left = {"direction": "Left", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    for truncation, side, kept in [
        (None, None, "a"),
        (None, "left", "e"),
        (left, None, "e"),
        (left, "right", "a"),
    ]:
        spec = families.word_piece() | {"truncation": truncation}
        probe = open_probe(write_folder(tokenizer=spec, tokenizer_config={"truncation_side": side}))
        assert probe.encode_input("a e", most=3)[0] == probe.encode(kept)


def test_limits(load_both):
    probe, _ = load_both("word_piece")
    assert len(probe.encode_input("a a", "a", limit=6)[0]) == 6
    with pytest.raises(Refused, match="more than 5 tokens"):
        probe.encode_input("a a", "a", limit=5)
    for texts in [["a"], ["a", "a"]]:
        with pytest.raises(Refused, match=f"adds {len(texts) + 1} special"):
            probe.encode_input(*texts, most=len(texts))


@pytest.mark.parametrize("word", ["a" * 600, "𐌰" * 600, "<unk>" * 600])
def test_a_limit_never_refuses_a_long_word_that_fits(load_both, word):
    spec = families.unigram() | {"added_tokens": []}
    spec["model"]["byte_fallback"] = False
    probe, library = load_both(spec)
    ids = library.encode(word).ids
    assert probe.encode_input(word, limit=len(ids))[0] == ids
