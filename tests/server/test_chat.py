import json

import pytest
from server.helpers import CHAT, COMPLETIONS, assert_alive, chunks, complete, ok, refused, user
from support.checkpoints import CHAT_TEMPLATE, edit_json, write_tokenizer

PAINT = {"type": "function", "function": {"name": "paint", "parameters": {"type": "object"}}}


def prompt_of(server, messages, **fields):
    """The text that the model is given for a conversation."""
    reply = ok(server.post(CHAT, messages=messages, max_tokens=1, return_token_ids=True, **fields))
    return ok(server.post("/detokenize", tokens=reply["prompt_token_ids"]))["prompt"]


def test_a_real_model_answers_the_official_client(real):
    messages = user("What is the capital of France?")
    fields = {"model": "real", "messages": messages, "temperature": 0, "max_tokens": 12}
    reply = real.client.chat.completions.create(**fields)
    assert "Paris" in reply.choices[0].message.content

    with real.client.chat.completions.stream(
        **fields | {"max_tokens": 40}, stop=".", stream_options={"include_usage": True}
    ) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == reply.choices[0].message.content.split(".")[0]
    assert streamed.usage.prompt_tokens == reply.usage.prompt_tokens


def test_replies_validate_against_openais_types(tiny):
    from openai.types.chat import ChatCompletion, ChatCompletionChunk

    fields = {"messages": user("Hi"), "max_tokens": 3, "logprobs": True, "top_logprobs": 2, "n": 2}
    reply = ChatCompletion.model_validate(ok(tiny.post(CHAT, model="alias", **fields)), strict=True)
    assert reply.model == "tiny" and reply.id.startswith("chatcmpl-")
    for event in chunks(tiny.post(CHAT, stream=True, **fields)):
        ChatCompletionChunk.model_validate(event, strict=True)


def test_a_stream_opens_each_choice_with_its_role(parrot):
    events = chunks(parrot.post(CHAT, messages=user("xy"), n=2, stream=True))
    assert len({event["id"] for event in events}) == 1
    for index in range(2):
        parts = [c for event in events for c in event["choices"] if c["index"] == index]
        assert [(part["delta"], part["finish_reason"]) for part in parts] == [
            ({"role": "assistant", "content": ""}, None),
            ({"content": "x"}, None),
            ({"content": "y"}, None),
            ({"content": ""}, "stop"),
        ]


def test_logprobs_with_and_without_alternatives(tiny):
    def entries(**fields):
        fields |= {"messages": user("Pick a colour."), "max_tokens": 3, "ignore_eos": True}
        return ok(tiny.post(CHAT, logprobs=True, **fields))["choices"][0]["logprobs"]["content"]

    assert [entry["top_logprobs"] for entry in entries()] == [[], [], []]
    for entry in entries(top_logprobs=5, top_p=0.001):
        top = [other["logprob"] for other in entry["top_logprobs"]]
        assert len(top) == 5 and top == sorted(top, reverse=True)


def test_logprob_bytes_are_the_tokens_own(parrot):
    choice = ok(parrot.post(CHAT, messages=user("𓅓"), logprobs=True))["choices"][0]
    *text_tokens, _eos = choice["logprobs"]["content"]
    assert len(text_tokens) == 4 and choice["message"]["content"] == "𓅓"
    assert b"".join(bytes(entry["bytes"]) for entry in text_tokens) == "𓅓".encode()


def test_prompt_logprobs_are_at_the_top_level(tiny):
    reply = ok(tiny.post(CHAT, messages=user("Hi"), max_tokens=1, prompt_logprobs=0))
    assert len(reply["prompt_logprobs"]) == reply["usage"]["prompt_tokens"]


@pytest.mark.parametrize("role", ["system", "user", "assistant", "tool"])
def test_content_as_parts(tiny, role):
    def prompt(content):
        return prompt_of(tiny, [{"role": role, "content": content}])

    oak, ash = ({"type": "text", "text": text} for text in ("oak", "ash"))
    assert prompt([oak]) == prompt("oak")
    assert prompt([oak, ash]) == f"<s><|turn|>{role}\noak\nash</s><|turn|>assistant\n"


def test_the_content_format_follows_the_template(start):
    template = (
        "{% for m in messages %}{% for p in m.content %}[{{ p.text }}]{% endfor %}{% endfor %}"
    )
    with start("--chat-template", template) as server:
        assert prompt_of(server, user("oak")) == "[oak]"
    flags = ["--chat-template-content-format", "openai"]
    with start("--chat-template", "{{ messages[0].content | length }}", *flags) as server:
        assert prompt_of(server, user("oak")) == "1"


def test_harmless_requests_are_accepted(tiny):
    plain = prompt_of(tiny, [{"role": "system", "content": "Hi"}])
    developer = [{"role": "developer", "content": "Hi"}]
    assert prompt_of(tiny, developer, tools=[]) == plain
    assert prompt_of(tiny, developer, tool_choice="none") == plain
    assert prompt_of(tiny, developer, response_format={"type": "text"}, bad_words=[]) == plain


def test_continuing_the_final_message(tiny):
    messages = [*user("Hi"), {"role": "assistant", "content": "The tide"}]
    assert prompt_of(tiny, messages, continue_final_message=True).endswith("assistant\nThe tide")
    assert prompt_of(tiny, messages, add_generation_prompt=False).endswith("The tide</s>")


def test_what_reaches_the_template(start):
    template = "{{ [a, b, enable_thinking | default(0), tools, documents] | tojson }}"
    defaults = ["--default-chat-template-kwargs", '{"a": 1, "b": 2}']
    with start("--chat-template", template, *defaults) as server:

        def variables(**fields):
            return json.loads(prompt_of(server, user("Hi"), **fields))

        assert variables(chat_template_kwargs={"a": None, "b": 3}, tools=[]) == [
            1,
            3,
            0,
            None,
            None,
        ]
        assert variables(reasoning_effort="none")[2] is False
        assert (
            variables(reasoning_effort="low", chat_template_kwargs={"enable_thinking": 5})[2] == 5
        )
        given = {"tools": [PAINT], "documents": [{"title": "t"}]}
        assert variables(tool_choice="none", **given)[3:] == [*given.values()]
        refused(server.post(CHAT, messages=user("Hi"), tools=[PAINT]), "tool_choice")


def test_one_bos_on_every_path(start, folder):
    write_tokenizer(folder, add_bos=True)
    with start(folder=folder) as server:
        messages = user("Hello, heron.")
        ids = ok(server.post("/tokenize", messages=messages))["tokens"]
        reply = ok(server.post(CHAT, messages=messages, max_tokens=1, return_token_ids=True))
        assert ids.count(0) == 1 and reply["prompt_token_ids"] == ids

        def prompt_ids(text, **fields):
            return complete(server, text, return_token_ids=True, **fields)["prompt_token_ids"]

        rendered = prompt_of(server, messages)
        assert prompt_ids(rendered) == [0, *ids]
        assert prompt_ids(rendered, add_special_tokens=False) == ids
        assert prompt_ids("") == [0]


def test_a_template_in_its_own_file_or_nowhere(tiny, start, folder):
    messages = user("Name a river.")
    edit_json(folder / "tokenizer_config.json", remove=["chat_template"])
    with start(folder=folder) as server:
        assert "no chat template" in refused(server.post(CHAT, messages=messages), "messages")
        assert_alive(server)
    (folder / "other.jinja").write_text(CHAT_TEMPLATE)
    with start("--chat-template", folder / "other.jinja", folder=folder) as server:
        assert prompt_of(server, messages) == prompt_of(tiny, messages)
    (folder / "other.jinja").rename(folder / "chat_template.jinja")
    with start(folder=folder) as server:
        assert prompt_of(server, messages) == prompt_of(tiny, messages)


def test_a_missing_template_file_stops_the_start(start):
    with (
        pytest.raises(RuntimeError, match="absent.jinja"),
        start("--chat-template", "absent.jinja"),
    ):
        pass


def test_a_tokenizer_from_another_folder(start, folder):
    write_tokenizer(folder, add_bos=True)
    with start("--tokenizer", folder) as server:
        assert ok(server.post("/tokenize", prompt=""))["tokens"] == [0]


def test_python_string_methods_in_a_template(start):
    template = (
        "{% for m in messages %}{{ m.role.title() }}={{ m.content.strip().split('#')[-1] }};"
        "{% endfor %}"
    )
    with start("--chat-template", template) as server:
        assert prompt_of(server, user(" x#y ")) == "User=y;"


def test_a_templates_refusal_is_a_400(start):
    with start("--chat-template", "{{ raise_exception('no system turn here') }}") as server:
        for stream in (False, True):
            reply = server.post(CHAT, messages=[{"role": "system", "content": "x"}], stream=stream)
            assert "no system turn here" in refused(reply, "messages")
        assert_alive(server)


def test_length_limits(start):
    with start("--max-model-len", "64", "--chat-template", "{{ messages[0].content }}") as server:

        def chat(length, **fields):
            return server.post(CHAT, messages=user("x" * length), ignore_eos=True, **fields)

        assert ok(chat(63))["usage"]["completion_tokens"] == 1
        for length in (64, 90):
            message = refused(chat(length), "messages")
            assert message.startswith("This model's maximum context length is 64 tokens.")
            assert f"{length} input tokens" in message and "max_tokens" not in message
        assert ok(chat(60, max_tokens=4))["usage"]["total_tokens"] == 64
        assert ok(chat(60, max_tokens=5, max_completion_tokens=2))["usage"]["total_tokens"] == 62
        assert "maximum context length is 64" in refused(chat(60, max_tokens=5), "max_tokens")
        refused(chat(60, max_completion_tokens=5, stream=True), "max_completion_tokens")
        assert ok(server.post(COMPLETIONS, prompt="x" * 60))["usage"]["total_tokens"] <= 64


def test_a_context_that_the_cache_cannot_hold_stops_the_start(start):
    flags = ["--max-model-len", "512", "--block-size", "16", "--num-gpu-blocks-override", "8"]
    with pytest.raises(RuntimeError, match="128"), start(*flags):
        pass


def test_a_long_unbroken_word(real, real_model):
    from tokenizers import Tokenizer

    word = "GATTC" * 10_000
    expected = Tokenizer.from_file(str(real_model / "tokenizer.json")).encode(word)
    assert ok(real.post("/tokenize", prompt=word, return_token_strs=True)) == {
        "count": len(expected.ids),
        "max_model_len": 512,
        "tokens": expected.ids,
        "token_strs": expected.tokens,
    }
    reply = real.post(CHAT, messages=[{"role": "tool", "content": word}])
    assert "maximum context length" in refused(reply, "messages")
    assert_alive(real)
