"""Folders with no tokenizer.json, against transformers' AutoTokenizer."""

import shutil

import pytest
from text.tokenizer.probe import Refused, assert_same_as_auto_tokenizer
from transformers import AutoTokenizer

from text.tokenizer import families, samples


def as_object(content, **flags):
    return {"content": content, "lstrip": False, "rstrip": False, "normalized": True, **flags}


END = as_object("</s>", __type="AddedToken")
OPT = {"add_bos_token": True, "bos_token": END, "eos_token": END, "unk_token": END}
NEXT = len(families.qwen()["model"]["vocab"])
LISTED = {
    NEXT: as_object("<|endoftext|>", special=True, normalized=False),
    NEXT + 1: as_object("<|im_end|>", special=True, rstrip=True),
    NEXT + 2: as_object("<think>", special=False, lstrip=True),
    NEXT + 3: as_object("<extra>", special=False, lstrip=True),
}
QWEN = {"added_tokens_decoder": LISTED, "eos_token": "<|im_end|>", "unk_token": None}
ADDED = {"<think>": NEXT + 1, "<pad>": NEXT, "<extra>": NEXT + 2}

# The model's type, tokenizer_config.json, and other files.
CASES = {
    "gpt2": ("gpt2", {}, {}),
    "prefix space": ("gpt2", {"add_prefix_space": True, "add_eos_token": True}, {}),
    "no bos to add": ("gpt2", {"add_bos_token": True, "bos_token": None}, {}),
    "opt": ("opt", OPT, {"special_tokens_map": {"pad_token": as_object("<pad>")}}),
    "added_tokens.json": (
        "gpt2",
        {"additional_special_tokens": ["<extra>"]},
        {"added_tokens": ADDED, "special_tokens_map": {"pad_token": "<pad>"}},
    ),
    "the class decides": ("llama", {"tokenizer_class": "GPT2TokenizerFast"}, {}),
    "roberta": ("roberta", {"mask_token": END | {"content": "<mask>", "lstrip": True}}, {}),
    "qwen2": ("qwen2", QWEN | {"tokenizer_class": "GPT2Tokenizer"}, {}),
    "qwen3": ("qwen3", QWEN | {"additional_special_tokens": ["<extra>"]}, {}),
    "bert": ("bert", {}, {}),
    "bert, cased": ("bert", {"do_lower_case": False, "tokenize_chinese_chars": False}, {}),
    "bert, with accents": ("bert", {"strip_accents": False, "unk_token": "[MASK]"}, {}),
    "bert, added": ("bert", {"cls_token": "[NEW]"}, {"added_tokens": {"Größere": 2000}}),
}


@pytest.fixture
def older_folder(write_folder):
    def write(model_type, config=(), files=()):
        files = {
            "config": {"model_type": model_type},
            "tokenizer_config": dict(config),
            **dict(files),
        }
        if model_type == "bert":
            folder = write_folder(**files)
            lines = list(families.word_piece()["model"]["vocab"])
            (folder / "vocab.txt").write_bytes("\r\n".join(lines).encode())
        else:
            model = families.qwen()["model"]
            folder = write_folder(vocab=model["vocab"], **files)
            lines = ["#version: 0.2", *map(" ".join, model["merges"]), ""]
            (folder / "merges.txt").write_bytes("\n".join(lines).encode())
        return folder

    return write


@pytest.fixture
def assert_same(open_probe):
    def check(folder):
        probe, reference = open_probe(folder), AutoTokenizer.from_pretrained(folder)
        texts = samples.texts(13, 40, list(reference.get_added_vocab()))
        assert_same_as_auto_tokenizer(probe, reference, texts)
        return probe

    return check


@pytest.mark.parametrize("case", CASES)
def test_settings(older_folder, assert_same, case):
    assert_same(older_folder(*CASES[case]))


@pytest.mark.parametrize("family", ["gpt2", "roberta", "ms-marco"])
def test_a_published_folder_less_its_tokenizer_json(family_folder, tmp_path, assert_same, family):
    for file in family_folder(family).iterdir():
        if file.suffix in (".json", ".txt") and file.name != "tokenizer.json":
            shutil.copy(file, tmp_path)
    assert_same(tmp_path)


def test_blank_and_repeated_lines(older_folder, assert_same):
    folder = older_folder("bert")
    with open(folder / "vocab.txt", "ab") as file:
        file.write("\n\n\u2028\ne\nheron \n##e\n".encode())
    assert_same(folder)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("vocab.txt", None, "no tokenizer.json, and no vocab.txt"),
        ("vocab.txt", b"", "vocab.txt is empty"),
        ("vocab.txt", b"a\n\xff\n", "vocab.txt: line 2 is not valid UTF-8"),
        (
            "vocab.txt",
            b"version https://git-lfs\n",
            'vocab.txt: the file lacks the unk_token "[UNK]"',
        ),
        ("vocab.json", None, "no tokenizer.json, and no vocab.json"),
        ("vocab.json", b'{"a": 0, "b', "vocab.json"),
        ("vocab.json", b'{"a": -1}', "vocab.json: a must be a whole number"),
        ("merges.txt", None, "no tokenizer.json, and no merges.txt"),
        ("merges.txt", b"", "merges.txt is empty"),
        ("merges.txt", b"#version: 0.2\ne\n", "merges.txt: merges[1] must be a pair"),
        ("merges.txt", b"e egret\n", 'merges.txt: merges[0] needs "egret"'),
        ("tokenizer_config.json", b'{"tokenizer_class": "CLIPTokenizer"}', '"CLIPTokenizer"'),
        ("tokenizer_config.json", b'{"add_bos_token": 1}', "add_bos_token must be true or false"),
        ("config.json", b'{"model_type": "xlm-roberta"}', '"xlm-roberta"'),
        ("config.json", None, "names no tokenizer_class or model_type"),
    ],
)
def test_a_fault_is_named(older_folder, open_probe, name, content, message):
    folder = older_folder("bert" if name == "vocab.txt" else "gpt2")
    if content is None:
        (folder / name).unlink()
    else:
        (folder / name).write_bytes(content)
    with pytest.raises(Refused) as caught:
        open_probe(folder)
    assert str(caught.value).startswith(str(folder))
    assert message in str(caught.value)
