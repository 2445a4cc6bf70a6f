import random
import re
from pathlib import Path

import pytest
from server.helpers import CHAT, COMPLETIONS, assert_alive, ok, refused, user

BASES = {
    COMPLETIONS: {"prompt": "x", "max_tokens": 2},
    CHAT: {"messages": user("x"), "max_tokens": 2},
    "/tokenize": {"messages": user("x")},
    "/detokenize": {"tokens": [5]},
}

SHARED = [
    ("temperature", -0.1),
    ("temperature", 2.1),
    ("temperature", "hot"),
    ("top_p", 0),
    ("top_p", -1e-60),
    ("top_k", -2),
    ("min_p", 1.5),
    ("repetition_penalty", 0),
    ("repetition_penalty", 1e300),
    ("presence_penalty", 3),
    ("n", 0),
    ("n", 1.5),
    ("n", 10**6),
    ("max_tokens", -1),
    ("max_tokens", 0),
    ("max_tokens", 2**32 + 1),
    ("max_tokens", 2**31 - 1),
    ("min_tokens", 3),
    ("seed", 2**63),
    ("stop", [""]),
    ("stop", ["x"] * 65),
    ("stop", [1]),
    ("logit_bias", {"5x": 1}),
    ("logit_bias", {"-1": 1}),
    ("logit_bias", {"5": "much"}),
    ("prompt_logprobs", 21),
    ("prompt_logprobs", -1),
    ("stream", "yes"),
    ("stream_options", {"include_usage": True}),
    ("truncate_prompt_tokens", 0),
    ("truncation_side", "middle"),
]
CASES = [(path, *case) for path in (COMPLETIONS, CHAT) for case in SHARED] + [
    (COMPLETIONS, "prompt", None),
    (COMPLETIONS, "prompt", 5),
    (COMPLETIONS, "prompt", [5, "x"]),
    (COMPLETIONS, "prompt", [-1]),
    (COMPLETIONS, "prompt", [2**32 + 5]),
    (COMPLETIONS, "logprobs", 21),
    (COMPLETIONS, "suffix", "end"),
    (CHAT, "messages", None),
    (CHAT, "messages", []),
    (CHAT, "messages", "Hi"),
    (CHAT, "top_logprobs", 2),
    (CHAT, "tool_choice", "required"),
    (CHAT, "tool_choice", {"type": "function", "function": {"name": "paint"}}),
    (CHAT, "chat_template", "{{ 1 }}"),
    (CHAT, "function_call", {"name": "paint"}),
    (CHAT, "chat_template_kwargs", {"add_generation_prompt": False}),
    (CHAT, "chat_template_kwargs", {"continue_final_message": True}),
    (CHAT, "chat_template_kwargs", {"chat_template": "x"}),
    ("/tokenize", "chat_template_kwargs", {"messages": []}),
    ("/tokenize", "prompt", "beside messages"),
    ("/detokenize", "tokens", None),
]


@pytest.mark.parametrize(("path", "field", "value"), CASES, ids=lambda part: str(part)[:24])
def test_a_400_names_the_field(tiny, path, field, value):
    refused(tiny.post(path, **BASES[path] | {field: value}), field)


def test_faults_within_or_between_fields(tiny):
    def chat(**fields):
        return tiny.post(CHAT, **BASES[CHAT] | fields)

    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}
    assert "takes no image" in refused(chat(messages=user([image])), "messages[0].content[0]")
    refused(chat(logprobs=True, top_logprobs=21, stream=True), "top_logprobs")
    refused(chat(messages=user([""] * 100_001)), "messages")
    refused(chat(prompt_logprobs=1, stream=True), "prompt_logprobs")
    refused(chat(stream=True, stream_options={"include_usage": 1}), "stream_options.include_usage")
    refused(chat(continue_final_message=True, add_generation_prompt=True), "continue_final_message")
    ok(chat(stop=["x"] * 64, n=2, temperature=0, max_tokens=2.0, use_beam_search=False))


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "text", "json_schema": None}},
        {"structured_outputs": {"json": None}},
        {"function_call": "none"},
        {"top_p": 1e-40},
        {"top_p": 1e-60},
    ],
    ids=str,
)
def test_what_only_looks_like_a_fault(tiny, fields):
    ok(tiny.post(CHAT, **BASES[CHAT] | fields))


def test_errors_point_at_the_cause(tiny):
    for bad in ("", [9999], [5] * 3000, "a b " * 9000):
        assert "index 1" in refused(tiny.post(COMPLETIONS, prompt=["x", bad, "x"]), "prompt")
    greedy = {"truncate_prompt_tokens": -1, "max_tokens": 2048}
    reply = tiny.post(CHAT, messages=user("x"), **greedy)
    assert "no room for a prompt" in refused(reply, "max_tokens")
    reply = tiny.post(CHAT, **BASES[CHAT], tool_choice={"type": "function"})
    assert reply.json()["error"]["type"] == "BadRequestError"


def test_error_types(tiny):
    def error_type(**fields):
        return tiny.post(COMPLETIONS, prompt="x", **fields).json()["error"]["type"]

    assert error_type(temperature="hot") == "Bad Request"
    assert error_type(temperature=-1) == "BadRequestError"
    assert error_type(model="other") == "NotFoundError"
    for path, base in BASES.items():
        refused(tiny.post(path, model="other", **base), "model", 404)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"prompt": "x"',
        b'{"prompt": "\xff"}',
        b'{"prompt": "\\ud800"}',
        b'{"prompt": "x", "temperature": NaN}',
        b'{"prompt": "x", "temperature": 1e999}',
        b'{"prompt": "x", "unknown": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    ],
    ids=lambda body: repr(body[:36]),
)
def test_a_body_that_cannot_be_read(tiny, body):
    refused(tiny.http.post(tiny.url + COMPLETIONS, content=body), None)


def test_content_types(tiny):
    def post(content_type):
        headers = {"Content-Type": content_type}
        return tiny.http.post(tiny.url + "/tokenize", content='{"prompt":"x"}', headers=headers)

    ok(post("Application/JSON; charset=utf-8"))
    refused(post("text/plain"), None)


def test_no_value_of_a_documented_field_causes_a_fault(tiny):
    page = (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    fields = sorted(set(re.findall(r"^\| `([a-z_]+)` \|", page, re.MULTILINE)))
    assert len(fields) > 40
    values = [None, True, False, 0, 1, -1, 2, 0.5, 1e-38, 3e38, 2**31 - 1, 2**64, "", "x", "é" * 30]
    values += [[], [[]], [5], ["x"], [{}], [None], {}, {"5": -1e30}, {"messages": 1}, user(None)]
    rng = random.Random(0)
    for _ in range(600):
        path = rng.choice(list(BASES))
        changes = {field: rng.choice(values) for field in rng.sample(fields, rng.randint(1, 3))}
        if changes.get("max_tokens", 2) is None:
            continue  # A chat would run to the end of the context.
        reply = tiny.post(path, **BASES[path] | changes)
        assert reply.status_code in (200, 400, 404), (path, changes, reply.text)
    assert_alive(tiny)
