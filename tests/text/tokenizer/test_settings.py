"""The files beside tokenizer.json, against transformers' AutoTokenizer."""

import pytest
from text.tokenizer.probe import assert_same_as_library
from transformers import AutoTokenizer

from text.tokenizer import families, samples

PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast"}
LLAMA = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
QWEN = {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>", "unk_token": None}
AS_OBJECT = {"content": "<end>", "lstrip": True, "rstrip": False, "normalized": False}

# The family, tokenizer_config.json, and the model's type.
CASES = {
    "tinyllama": ("llama2", LLAMA | {"legacy": False}, "llama"),
    "llama without legacy": ("llama2", LLAMA, "llama"),
    "legacy llama": ("llama2", LLAMA | {"legacy": True}, "llama"),
    "llama without prefix space": ("mistral", LLAMA | {"add_prefix_space": False}, "llama"),
    "old mistral": ("llama2", LLAMA | {"legacy": True}, "mistral"),
    "mistral": ("mistral", LLAMA | {"legacy": False}, "mistral"),
    "phi3": ("phi3", LLAMA | {"legacy": False}, "phi3"),
    "gemma": ("gemma", {"tokenizer_class": "GemmaTokenizer"}, "gemma2"),
    "llama3": ("llama3", PLAIN | {"eos_token": "<|eot_id|>"}, "llama"),
    "qwen2": ("qwen", QWEN, "qwen2"),
    "qwen3": ("qwen", QWEN, "qwen3"),
    "byte-level under llama's name": ("deepseek_coder", LLAMA | {"unk_token": None}, "llama"),
    "add_bos_token off": ("mistral", LLAMA | {"add_bos_token": False}, "llama"),
    "add_eos_token on": ("mistral", LLAMA | {"add_eos_token": True}, "llama"),
    "add_bos_token on": ("qwen", PLAIN | {"bos_token": "<s>", "add_bos_token": True}, "llama"),
    "clean up": ("llama3", PLAIN | {"clean_up_tokenization_spaces": True}, "llama"),
    "split special tokens": ("qwen", QWEN | {"split_special_tokens": True}, "qwen3"),
    "bert": ("word_piece", {}, "bert"),
    "cased bert": ("word_piece", {"do_lower_case": False}, "bert"),
    "bert's file as it is": ("word_piece", PLAIN | {"do_lower_case": False}, "bert"),
    "word piece, clean": ("word_piece", PLAIN | {"clean_up_tokenization_spaces": True}, "bert"),
    "xlm-roberta's class": ("unigram", {"tokenizer_class": "XLMRobertaTokenizer"}, "bert"),
    "object": ("qwen", PLAIN | {"eos_token": AS_OBJECT | {"__type": "AddedToken"}}, "llama"),
    "named plain token": ("qwen", PLAIN | {"eos_token": "</think>"}, "llama"),
    "new tokens": (
        "qwen",
        PLAIN
        | {"pad_token": "<pad>", "eos_token": "<end>", "image_token": "<image>"}
        | {"additional_special_tokens": ["<extra>", "<think>"]},
        "llama",
    ),
}


@pytest.fixture
def assert_same_as_transformers(open_probe):
    def check(folder):
        probe, reference = open_probe(folder), AutoTokenizer.from_pretrained(folder)
        added = [
            token for token, index in reference.get_added_vocab().items() if index < probe.size
        ]
        assert probe.eos == reference.eos_token_id
        assert set(added) >= {"<end>", "<extra>", "<image>"} & set(reference.get_added_vocab())
        for text in [*samples.texts(6, 60, added), "so , it 's done .", "a" * 17]:
            for special in (True, False):
                ids = reference.encode(text, add_special_tokens=special)
                assert probe.encode(text, add=special) == ids, ascii(text)
                assert probe.decode(ids, special) == reference.decode(ids, special), ascii(text)
        return probe

    return check


@pytest.mark.parametrize("case", CASES)
def test_tokenizer_config(write_folder, assert_same_as_transformers, case):
    family, config, model_type = CASES[case]
    spec = families.TRAINED[family]()
    folder = write_folder(
        tokenizer=spec, tokenizer_config=config, config={"model_type": model_type}
    )
    log = assert_same_as_transformers(folder).log()
    assert ("decides otherwise" in log) == case.startswith("add_")


def test_smollm2_keeps_the_digit_rule_that_transformers_drops(load_both, family_folder):
    probe, library = load_both("smollm2")
    assert_same_as_library(probe, library, ["a  1"])
    reference = AutoTokenizer.from_pretrained(family_folder("smollm2"))
    assert probe.eos == reference.eos_token_id
    for text in samples.texts(7, 60, ["<|im_start|>"]):
        without_digits = "".join(c for c in text if not c.isnumeric())
        assert probe.encode(without_digits) == reference.encode(without_digits)


def test_add_prefix_space(write_folder, assert_same_as_transformers):
    spec = families.qwen() | {"normalizer": None}
    spec["pre_tokenizer"] = families.byte_level(use_regex=True)
    config = {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}
    assert_same_as_transformers(write_folder(tokenizer=spec, tokenizer_config=config))


def test_added_tokens_decoder_amends_and_extends(write_folder, assert_same_as_transformers):
    spec = families.qwen()
    listed = {
        token["id"]: {k: token[k] for k in token if k != "id"} for token in spec["added_tokens"]
    }
    last = max(listed)
    listed[last] |= {"rstrip": True, "special": True}
    listed[last + 2] = {"content": "<extra>", "special": False}
    listed[last + 1] = AS_OBJECT | {"special": True}
    folder = write_folder(
        tokenizer=spec,
        tokenizer_config=QWEN | {"added_tokens_decoder": listed},
        special_tokens_map={"eos_token": "<|endoftext|>"},
    )
    assert assert_same_as_transformers(folder).size == last + 3


def test_older_files(write_folder, assert_same_as_transformers):
    spec = families.qwen()
    folder = write_folder(
        tokenizer=spec,
        tokenizer_config=PLAIN | {"eos_token": "<|im_end|>"},
        special_tokens_map={"eos_token": AS_OBJECT, "additional_special_tokens": ["<image>"]},
        added_tokens={"<extra>": spec["added_tokens"][-1]["id"] + 1},
    )
    assert_same_as_transformers(folder)


def test_truncation_and_padding_do_nothing(write_folder, assert_same_as_transformers):
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 64}, "direction": "Left", "pad_to_multiple_of": None}
    padding |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "<unk>"}
    spec = families.mistral() | {"truncation": truncation, "padding": padding}
    assert_same_as_transformers(write_folder(tokenizer=spec, tokenizer_config=PLAIN))
