"""Flags that change what a request means."""

import pytest
from server.helpers import CHAT, assert_alive, complete, ok, user
from support.checkpoints import edit_json

TOOLS = [{"type": "function", "function": {"name": "paint"}}]


def test_a_named_template_can_be_chosen(start, folder):
    named = [{"name": "default", "template": "usual"}, {"name": "terse", "template": "brief"}]
    edit_json(folder / "tokenizer_config.json", chat_template=named)
    with start("--chat-template", "terse", folder=folder) as server:
        tokens = ok(server.post("/tokenize", messages=user("x")))["tokens"]
        assert ok(server.post("/detokenize", tokens=tokens))["prompt"] == "brief"
    with pytest.raises(RuntimeError, match="tersest"):
        start("--chat-template", "tersest", folder=folder).__enter__()


def test_flags_that_shape_a_chat(start):
    flags = ["--chat-template", "{{ raise_exception('tools') if tools else 'x' }}"]
    flags += ["--exclude-tools-when-tool-choice-none", "--return-tokens-as-token-ids"]
    with start(*flags, "--response-role", "heron") as server:

        def chat(**fields):
            fields |= {"tools": TOOLS, "tool_choice": "none", "logprobs": True, "max_tokens": 1}
            return ok(server.post(CHAT, messages=user("x"), **fields))["choices"][0]

        assert chat()["message"]["role"] == "heron"
        assert "token_id:" in str(chat()["logprobs"])
        assert "token_id:" not in str(chat(return_tokens_as_token_ids=False)["logprobs"])


def test_the_cache_type_must_be_the_models(start):
    with start("--kv-cache-dtype", "bfloat16") as server:
        assert_alive(server)
    with pytest.raises(RuntimeError, match="--kv-cache-dtype .* is not supported"):
        start("--kv-cache-dtype", "float16").__enter__()


def test_a_hard_cap_is_logged(start):
    with start("--override-generation-config.max_new_tokens", 2) as server:
        assert "No request gets more than 2 tokens" in server.log()
        choice = complete(server, "x", max_tokens=9, ignore_eos=True, return_token_ids=True)
        assert len(choice["token_ids"]) == 2
