"""A file that cannot be used gets a message that names it and the cause."""

import json
import random

import pytest
from text.tokenizer.families import part, replace, split
from text.tokenizer.probe import Refused

from text.tokenizer import families


def precompiled(charsmap):
    return part("Precompiled", precompiled_charsmap=charsmap)


# A place in tokenizer.json, what is put there, and the message.
FAULTS = [
    ("model", None, "model is missing"),
    ("model.type", "WordLevel", 'model.type is "WordLevel"'),
    ("model.type", "WordPiece", "model.continuing_subword_prefix is missing"),
    ("model", families.word_piece()["model"] | {"unk_token": "?!?"}, 'lacks the unk_token "?!?"'),
    ("model", {"vocab": []}, "model.vocab has no tokens"),
    ("model", {"vocab": [["a"]]}, "model.vocab[0] has too few items"),
    ("model", {"vocab": [["a", "b"]]}, "model.vocab[0][1] must be a number"),
    ("model", {"vocab": [["a", 0.0]], "unk_id": 1}, "model.unk_id must be a whole number"),
    ("model.vocab", {}, "model.vocab has no tokens"),
    ("model.vocab.e", -1, "model.vocab.e must be a whole number"),
    ("model.vocab.e", 2**40, "model.vocab.e must be a whole number"),
    ("model.vocab.e", "7", "model.vocab.e must be a number"),
    ("model.merges", None, "model.merges is missing"),
    ("model.merges", ["a b c"], "model.merges[0] must be a pair"),
    ("model.merges", [["e", "egret"]], 'model.merges[0] needs "egret"'),
    ("model.dropout", 0.1, "model.dropout makes tokenizing random"),
    ("normalizer", part("Novel"), 'normalizer.type is "Novel"'),
    ("normalizer", precompiled("AA!A"), "normalizer.precompiled_charsmap must be Base64"),
    ("normalizer", precompiled("CAAAAAAA"), "precompiled_charsmap is cut short"),
    ("normalizer", precompiled("BAAAAAAAAAD/"), "replacements that are not valid UTF-8"),
    ("normalizer", part("Sequence"), "normalizer.normalizers is missing"),
    ("normalizer", part("Sequence", normalizers=[part("NFC")] * 99), "more than 64 steps"),
    ("pre_tokenizer", part("UnicodeScripts"), 'pre_tokenizer.type is "UnicodeScripts"'),
    ("pre_tokenizer", split("a", "Sideways"), 'pre_tokenizer.behavior is "Sideways"'),
    ("pre_tokenizer", split("(ab"), "pre_tokenizer.pattern.Regex cannot be used"),
    ("pre_tokenizer", split(r"[\p{L}&&[^a]]"), "&& within brackets is not supported"),
    ("pre_tokenizer.replacement", "", "pre_tokenizer.replacement must be one character"),
    ("post_processor", part("Novel"), 'post_processor.type is "Novel"'),
    ("post_processor.special_tokens", {}, 'names "<s>", which special_tokens lacks'),
    ("post_processor.special_tokens.<s>.ids", [99999], "ids[0] must be a whole number"),
    ("decoder", part("CTC"), 'decoder.type is "CTC"'),
    ("decoder.decoders", [part("Fuse"), replace("a", "b")], "Replace after tokens are joined"),
    ("added_tokens", [{"id": 1}], "added_tokens[0].content is missing"),
]


@pytest.fixture
def refusal(open_probe):
    def message(folder):
        with pytest.raises(Refused) as caught:
            open_probe(folder)
        return str(caught.value)

    return message


@pytest.mark.parametrize(("place", "value", "message"), FAULTS)
def test_a_fault_is_named(write_folder, refusal, place, value, message):
    parent = spec = families.mistral()
    *path, key = place.split(".")
    for step in path:
        parent = parent[step]
    parent[key] = value
    folder = write_folder(tokenizer=spec)
    found = refusal(folder)
    assert found.startswith(str(folder / "tokenizer.json"))
    assert message in found


@pytest.mark.parametrize("name", ["tokenizer", "tokenizer_config", "special_tokens_map"])
@pytest.mark.parametrize("content", [b"", b'{"model": {"voc', b"[]", b"version https://git-lfs"])
def test_a_file_that_is_no_json_object(write_folder, refusal, name, content):
    folder = write_folder(**{"tokenizer": families.mistral(), name: content})
    assert str(folder / f"{name}.json") in refusal(folder)


def test_a_folder_without_tokenizer_json(write_folder, refusal):
    folder = write_folder(vocab={"a": 0})
    assert refusal(folder).startswith(f"{folder} has no tokenizer.json")


def test_a_file_saved_on_windows(write_folder, open_probe, load_both):
    text = json.dumps(families.qwen(), indent=2, ensure_ascii=False).replace("\n", "\r\n")
    probe = open_probe(write_folder(tokenizer=text.encode("utf-8-sig")))
    assert probe.encode("Größere rivers") == load_both("qwen")[1].encode("Größere rivers").ids


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pre_tokenizer": split(r"(a|aa)+$")}, "pattern fails on this text"),
        ({"normalizer": part("Sequence", normalizers=[replace("a", "aa")] * 60)}, "replacements"),
    ],
)
def test_a_runaway_component_fails_one_text(write_folder, open_probe, change, message):
    probe = open_probe(write_folder(tokenizer=families.mistral() | change))
    with pytest.raises(Refused, match=message):
        probe.encode("a" * 100 + "!")
    assert probe.decode(probe.encode("fern", add=False)) == "fern"


def test_a_missing_unk_token_fails_only_a_text_that_needs_it(write_folder, open_probe):
    spec = families.mistral()
    spec["model"].update(unk_token="<gone>", byte_fallback=False)
    probe = open_probe(write_folder(tokenizer=spec))
    assert probe.decode(probe.encode("fern", add=False)) == "fern"
    with pytest.raises(Refused, match="<gone>"):
        probe.encode("𐌰")


def test_a_missing_unk_id_fails_only_a_text_that_needs_it(write_folder, open_probe):
    spec = families.unigram()
    spec["model"]["unk_id"] = None
    probe = open_probe(write_folder(tokenizer=spec))
    assert probe.decode(probe.encode("fern", add=False)) == "fern"
    with pytest.raises(Refused, match="unk_id"):
        probe.encode("𐌰")


def test_a_character_map_that_points_outside_itself(write_folder, open_probe):
    spec = families.unigram() | {"normalizer": precompiled("BAAAAAAAAAA=")}
    with pytest.raises(Refused, match=r"precompiled_charsmap of tokenizer\.json is damaged"):
        open_probe(write_folder(tokenizer=spec)).encode("fern")


def places(value):
    """Every (container, key) in a document, but few of a long container's."""
    keys = list(value) if isinstance(value, dict) else range(len(value))
    for key in keys[:12]:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("family", ["llama2", "llama3", "word_piece", "unigram"])
def test_random_damage_never_crashes(write_folder, open_probe, family):
    rng = random.Random(8)
    refusals = 0
    for _ in range(60):
        spec = families.TRAINED[family]()
        parent, key = rng.choice(list(places(spec)))
        parent[key] = rng.choice([None, True, -1, 3, 1e99, "", "é", [], [[]], {}, {"type": 1}])
        try:
            probe = open_probe(write_folder(tokenizer=spec))
        except Refused as fault:
            assert "tokenizer.json" in str(fault)
            refusals += 1
        else:
            assert "".join(probe.stream(probe.encode("<s> héron 12"))) != ""
    assert refusals > 10
