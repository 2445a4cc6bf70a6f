"""Each kind of component, alone, against the tokenizers library."""

import itertools
import json
import unicodedata

import pytest
from text.tokenizer.families import (
    add_token,
    bert_normalizer,
    byte_level,
    metaspace,
    part,
    replace,
    split,
)
from text.tokenizer.probe import assert_same_as_library

from text.tokenizer import families, samples

TEXTS = samples.texts(2, 60, ["</s>"])
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


def revealing():
    """A tokenizer whose ids show every character and the end of every word."""
    spec = families.mistral() | {"pre_tokenizer": None}
    vocab = {token: index for token, index in spec["model"]["vocab"].items() if index < 259}
    spec["model"].update(vocab=vocab, merges=[], end_of_word_suffix="$")
    return spec


NORMALIZERS = [
    *map(part, ["NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "ByteLevel"]),
    part("Prepend", prepend="▁"),
    bert_normalizer(),
    bert_normalizer(strip_accents=False),
    bert_normalizer(clean=False, lowercase=False),
    bert_normalizer(chinese=False, strip_accents=True, lowercase=False),
    *(
        part("Strip", strip_left=left, strip_right=right)
        for left, right in itertools.product([False, True], repeat=2)
    ),
    replace("e", "ee"),
    replace("", "-"),
    replace(" {2,}", "▁", kind="Regex"),
    replace(r"\d*", "$0", kind="Regex"),
    part("Sequence", normalizers=[part("NFD"), part("Sequence", normalizers=[part("Lowercase")])]),
]
PATTERNS = [
    *[r"\s+$", r"^\S", r"\w+", r"\W", r"[\w-]+", r"\b", r"\B.", r"\d{2}", r"\h+", r"\v", r"\S+"],
    *[r"\p{N}{1,3}+", r"(?:\p{L}e){1}?r", r"x{,2}e", r"\p{Han}+", r"\P{L}+", r"\p{^Latin}+"],
    *[r"(?m:e.)", r"(?i)the|É", r"[\u4e00-\u9fa5]", r"\x65|\x{1F600}", r"{|}", r"[]a^]", r"e*"],
    r" ?[^(\s|[.,!?…。，、।۔،])]+",
]
PRE_TOKENIZERS = [
    *(split(r"\s|\p{P}", how, invert) for how in BEHAVIORS for invert in (False, True)),
    *(split(r"\d*", how) for how in BEHAVIORS),
    split("  ", "Contiguous", kind="String"),
    *map(split, PATTERNS),
    *(metaspace(scheme, cut) for scheme in ("always", "first", "never") for cut in (False, True)),
    part("Metaspace", replacement="_", add_prefix_space=True),
    *(byte_level(*flags) for flags in itertools.product([False, True], repeat=2)),
    *(part("Digits", individual_digits=each) for each in (False, True)),
    *(part("Punctuation", behavior=how) for how in BEHAVIORS),
    *map(part, ["Whitespace", "WhitespaceSplit", "BertPreTokenizer"]),
    part("CharDelimiterSplit", delimiter="e"),
    part("FixedLength", length=3),
    part("Sequence", pretokenizers=[part("WhitespaceSplit"), metaspace("first")]),
]
DECODERS = [
    None,
    *map(metaspace, ["always", "first", "never"]),
    *map(part, ["Fuse", "ByteFallback"]),
    *(part("WordPiece", prefix="▁", cleanup=each) for each in (False, True)),
    part("Strip", content="▁", start=2, stop=0),
    replace("▁+", "_", kind="Regex"),
    part("Sequence", decoders=[part("Fuse"), part("Strip", content="▁", start=3, stop=0)]),
]


@pytest.mark.parametrize("normalizer", NORMALIZERS, ids=json.dumps)
def test_normalizer(load_both, normalizer):
    spec = revealing() | {"normalizer": normalizer, "pre_tokenizer": metaspace("never")}
    assert_same_as_library(*load_both(spec), TEXTS)


@pytest.mark.parametrize("pre_tokenizer", PRE_TOKENIZERS, ids=json.dumps)
def test_pre_tokenizer(load_both, pre_tokenizer):
    assert_same_as_library(*load_both(revealing() | {"pre_tokenizer": pre_tokenizer}), TEXTS)


@pytest.mark.parametrize("decoder", DECODERS, ids=json.dumps)
def test_decoder(load_both, decoder):
    assert_same_as_library(*load_both(families.mistral() | {"decoder": decoder}), TEXTS)


def test_a_stripped_text_no_longer_starts_the_input(load_both):
    strip = part("Strip", strip_left=True, strip_right=True)
    assert_same_as_library(*load_both(families.mistral() | {"normalizer": strip}), TEXTS)


@pytest.mark.parametrize(
    "processor",
    [
        families.template("a", "b", "A", "a", ids={"a": [1], "b": [2]}),
        part("BertProcessing", cls=["<s>", 1], sep=["</s>", 2]),
    ],
)
def test_post_processor(load_both, processor):
    assert_same_as_library(*load_both(families.mistral() | {"post_processor": processor}), TEXTS)


@pytest.mark.parametrize(("unknown", "fuse"), [(None, False), ("<unk>", False), ("<unk>", True)])
@pytest.mark.parametrize("some_bytes", [False, True])
def test_unknown_characters(load_both, unknown, fuse, some_bytes):
    spec = families.mistral() | {"decoder": part("Fuse")}
    spec["model"].update(unk_token=unknown, fuse_unk=fuse, byte_fallback=some_bytes)
    spec["model"]["vocab"]["not a byte"] = spec["model"]["vocab"].pop("<0xF0>")
    assert_same_as_library(*load_both(spec), TEXTS)


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram_with_unknown_characters_and_ties(load_both, byte_fallback):
    spec = families.unigram() | {"decoder": part("Fuse"), "added_tokens": []}
    spec["model"]["byte_fallback"] = byte_fallback
    spec["model"]["vocab"][3 + 0xF0][0] = "not a byte"
    runs = [f"{word} {'a' * length}" for word in samples.PROSE.split() for length in (7, 11)]
    assert_same_as_library(*load_both(spec), [*TEXTS, *runs, "<unk>𐌰<unk> <unk>"])


@pytest.mark.parametrize(("prefix", "longest"), [("##", 4), ("", 100), ("@@", 100)])
def test_word_piece_options(load_both, prefix, longest):
    spec = families.word_piece() | {"pre_tokenizer": part("WhitespaceSplit")}
    spec["model"].update(continuing_subword_prefix=prefix, max_input_chars_per_word=longest)
    assert_same_as_library(*load_both(spec), [*TEXTS, "##e ## ###", "e" * 100, "e" * 101])


@pytest.mark.parametrize(("prefix", "suffix"), [("##", ""), ("", "</w>"), ("##", "</w>")])
def test_prefix_and_suffix(load_both, prefix, suffix):
    spec = families.train(
        part("WhitespaceSplit"),
        reserved=["<unk>"],
        continuing_subword_prefix=prefix,
        end_of_word_suffix=suffix,
    )
    spec["model"]["unk_token"] = "<unk>"
    spec["decoder"] = part("BPEDecoder", suffix="</w>")
    # The library's BPEDecoder cannot take an empty list.
    assert_same_as_library(*load_both(spec), [text for text in TEXTS if text.strip()])


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=4)))
def test_added_token_flags(load_both, flags):
    steps = [part("Lowercase"), part("NFC")]
    spec = revealing() | {"normalizer": part("Sequence", normalizers=steps)}
    added = ["Heron", "HeronS", "on", "<x>", "é"]
    names = ["single_word", "lstrip", "rstrip", "normalized"]
    for content in added:
        add_token(spec, content, **dict(zip(names, flags, strict=True)))
    add_token(spec, "<x><x>", special=True)
    assert_same_as_library(*load_both(spec), samples.texts(3, 80, [*added, "HERON", "_on", "on²"]))


def characters(wanted):
    """In Unicode 3.2, which every library involved has long known."""
    every = map(chr, range(0x20000))
    return [c for c in every if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs") and wanted(c)]


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD", "Lowercase"])
def test_every_character_that_normalizing_touches(load_both, form):
    touched = characters(lambda c: unicodedata.decomposition(c) or c.lower() != c)
    text = " ".join(touched)
    marks = "".join(f"a\u0301{mark}\u0323" for mark in characters(unicodedata.combining))
    texts = [text, unicodedata.normalize("NFD", text), marks]
    assert_same_as_library(*load_both(revealing() | {"normalizer": part(form)}), texts)


def test_every_character_that_bert_drops_or_splits_at(load_both):
    spec = revealing() | {"normalizer": bert_normalizer(strip_accents=True, lowercase=False)}
    probe, library = load_both(spec | {"pre_tokenizer": part("BertPreTokenizer")})
    every = map(chr, [*range(0xD800), *range(0xF8F0, 0x20000), *range(0xE0000, 0xE0200)])
    wanted = [c for c in every if unicodedata.category(c).startswith(("P", "Z", "Mn", "Cc", "Cf"))]
    ideographs = [chr(at) for start in range(0x20000, 0x30000, 32) for at in (start - 1, start)]
    wanted += [*ideographs, *"$+<=>^`|~\u166d\u1734\ue000\u0378"]
    for start in range(0, len(wanted), 50):
        text = "a".join(wanted[start : start + 50])
        assert probe.encode(text) == library.encode(text).ids, ascii(text)


@pytest.mark.parametrize("pattern", [r"\s", r"\S+", r"\p{L}+", r"\p{N}+", r"\p{S}+", r"\p{M}+"])
def test_characters_that_pcre2_misjudges(load_both, pattern):
    # The Mongolian vowel separator, then Kawi, emoji, hieroglyphs and ideographs of Unicode 15 on.
    odd = "\u180e\u0cf3\U00011f04\U00011f50\U0001fabf\U0001fae9\U00013460\U0002ebf0\U00031350\u0378"
    texts = [f"a{c}1{c} {c}${c}\u0301" for c in odd]
    assert_same_as_library(*load_both(revealing() | {"pre_tokenizer": split(pattern)}), texts)
