"""The files of a model folder, against transformers' loader."""

import json

import pytest
from text.template.conversations import TOOLS
from text.template.rendering import ONE_MESSAGE
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

CONFIG = "tokenizer_config.json"
MAP = "special_tokens_map.json"
JINJA = "chat_template.jinja"
TOOL_USE = "additional_chat_templates/tool_use.jinja"
SHOW_TOKENS = "{{ [bos_token, eos_token, pad_token, image_token, boi_token, add_bos_token] }}"
NAMED = [{"name": name, "template": name + "!"} for name in ("rag", "tool_use", "default")]


def token(content):
    return {"content": content, "lstrip": False, "normalized": False}


def write_folder(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        text = json.dumps(content) if isinstance(content, dict | list) else content
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


@pytest.mark.parametrize(
    "files",
    [
        {CONFIG: {"chat_template": "config"}},
        {CONFIG: {"chat_template": NAMED}},
        {CONFIG: {"chat_template": {"default": "a", "tool_use": "b"}}},
        {JINJA: "file"},
        {JINJA: "file", CONFIG: {"chat_template": NAMED}},
        {JINJA: "file", TOOL_USE: "tools", "additional_chat_templates/unused.jinja": "{% oops %}"},
        {JINJA: "\ufeffa\r\n  {% if 1 %}\r\nb\r{% endif %}\r\n\r\n"},
        {CONFIG: {"chat_template": "config"}, "chat_template.json": {"chat_template": "other"}},
        {
            JINJA: SHOW_TOKENS,
            CONFIG: {
                "bos_token": "<s>",
                "eos_token": {"__type": "AddedToken", **token("</s>")},
                "pad_token": None,
                "add_bos_token": True,
                "image_token": "<image>",
                "extra_special_tokens": {"boi_token": "<boi>"},
            },
        },
        {
            JINJA: SHOW_TOKENS,
            CONFIG: {"bos_token": "<old>", "pad_token": "<pad>"},
            MAP: {"bos_token": token("<s>"), "eos_token": "</s>"},
        },
        {
            JINJA: SHOW_TOKENS,
            CONFIG: {"bos_token": "<s>", "added_tokens_decoder": {}},
            MAP: {"bos_token": "<old>", "eos_token": "</s>"},
        },
    ],
)
def test_folders(probe, tmp_path, files):
    write_folder(tmp_path, files)
    Tokenizer(models.BPE({"a": 0}, [])).save(str(tmp_path / "tokenizer.json"))
    tokenizer = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    for variables in ({}, {"tools": TOOLS}, {"tools": []}, {"bos_token": "<mine>"}):
        expected = tokenizer.apply_chat_template(ONE_MESSAGE, tokenize=False, **variables)
        assert probe.render(folder=tmp_path, **variables)["text"] == expected


def test_the_template_of_a_processor(probe, tmp_path):
    write_folder(tmp_path, {CONFIG: {}, "chat_template.json": {"chat_template": "a"}})
    assert probe.render(folder=tmp_path)["text"] == "a"


@pytest.mark.parametrize("files", [{}, {CONFIG: {"chat_template": None}}])
def test_no_template(probe, tmp_path, files):
    assert probe.render(folder=write_folder(tmp_path, files)) == {"loaded": False}


def test_a_given_template_wins_and_gets_the_folders_tokens(probe, tmp_path):
    write_folder(tmp_path, {CONFIG: {"bos_token": "<s>", "chat_template": NAMED}})
    assert probe.render("{{ bos_token }}", folder=tmp_path, tools=TOOLS)["text"] == "<s>"
    assert probe.render("rag", folder=tmp_path, tools=TOOLS)["text"] == "rag!"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({JINJA: "a\n{% if %}"}, "chat_template.jinja, line 2"),
        ({JINJA: b"\xff"}, "chat_template.jinja is not valid UTF-8"),
        ({JINJA: "a", TOOL_USE: "{{"}, "tool_use.jinja, line 1"),
        ({CONFIG: {"chat_template": "\n\n{{ 1 1 }}"}}, "tokenizer_config.json, line 3"),
        ({CONFIG: {"chat_template": 3}}, "tokenizer_config.json must be a string or a list"),
        ({CONFIG: {"chat_template": [{"name": "a"}]}}, "tokenizer_config.json must be"),
        ({CONFIG: {"chat_template": NAMED[:2]}}, "none is named 'default'"),
        ({CONFIG: '{"chat_template": "a'}, "tokenizer_config.json is not valid JSON"),
        ({CONFIG: []}, "tokenizer_config.json does not hold a JSON object"),
    ],
)
def test_a_broken_file_is_named(probe, tmp_path, files, words):
    assert words in probe.render(folder=write_folder(tmp_path, files))["error"]
