import itertools
import json
from typing import Literal

import anthropic
import pydantic
import pytest
from server.agents import BUSY_TURN, EAST, PAINT, SHOW, named_events
from server.helpers import FAILING, ok, user

from server import agents

PATH = "/v1/messages"
TOOLS = [{"name": "ring_bell"}, {"name": "paint", "description": "Do.", "input_schema": PAINT}]
GREEDY = {"model": "real", "extra_body": {"temperature": 0}}


def client_of(server, key="unused"):
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0)


@pytest.fixture(scope="module")
def server(build_dir, tmp_path_factory):
    with agents.run_agent_parrot(build_dir, tmp_path_factory.mktemp("agent")) as server:
        yield server


@pytest.fixture(scope="module")
def model(build_dir, real_model):
    with agents.run_real_agent(build_dir, real_model) as server:
        yield server


def post(server, path=PATH, **fields):
    return server.post(path, **{"max_tokens": 4000, "messages": user("Hi")} | fields)


def create(server, **fields):
    message = ok(post(server, **fields))
    anthropic.types.Message.model_validate(message)
    return message


def shown(server, **fields):
    return json.loads(create(server, **SHOW, **fields)["content"][0]["text"])


def text(words, **more):
    return {"type": "text", "text": words, **more}


def error_of(response, status, kind):
    assert response.status_code == status, response.text
    body = response.json()
    assert (body["type"], body["error"]["type"]) == ("error", kind)
    return body["error"]["message"]


def test_text_with_usage(server):
    message = create(server, messages=user("Salt and 𓅓"))
    assert message["content"] == [text("Salt and 𓅓")]
    assert (message["stop_reason"], message["stop_sequence"]) == ("end_turn", None)
    count = ok(server.post("/tokenize", prompt="Salt and 𓅓"))["count"]
    assert message["usage"] == {"input_tokens": count, "output_tokens": count + 1}


def test_a_stop_sequence(server):
    message = create(server, messages=user("north south east"), stop_sequences=["uth ea"])
    assert message["content"] == [text("north so")]
    assert (message["stop_reason"], message["stop_sequence"]) == ("stop_sequence", "uth ea")


def test_an_agents_request_reaches_the_template_as_a_chat_does(server):
    cached = {"cache_control": {"type": "ephemeral"}}
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "x"}
    use = {"type": "tool_use", "id": "call_1", "name": "paint", "input": EAST}
    result = {"type": "tool_result", "tool_use_id": "call_1", "content": [text("Done.")]}
    fields = {
        "path": PATH + "?beta=true",
        "system": [text("x-anthropic-billing-header: cch=1;"), text("Be brief.", **cached)],
        "messages": [
            *user("oak"),
            *user([text("ash", citations=None)]),
            {"role": "assistant", "content": [thinking, text("On it."), use]},
            *user([result | cached, text("")]),
            {"role": "system", "content": [text("It is late.")]},
            *user("Thanks."),
        ],
        "tools": [tool | cached for tool in TOOLS],
        "output_config": {"effort": "low"},
        "metadata": {"user_id": "me"},
        "stop_sequences": [],
        "context_management": {"edits": []},
    }
    assert shown(server, **fields) == agents.shown_by_chat(
        server, agents.CHAT_HISTORY, tools=agents.CHAT_TOOLS, reasoning_effort="low"
    )
    count = ok(post(server, **fields | SHOW | {"path": PATH + "/count_tokens?beta=true"}))
    assert count == {"input_tokens": create(server, **fields, **SHOW)["usage"]["input_tokens"]}


@pytest.mark.parametrize(("kind", "on"), [("adaptive", True), ("disabled", False)])
def test_thinking_sets_the_templates_switch(server, kind, on):
    assert shown(server, thinking={"type": kind})[2] is on


def test_counting_goes_past_the_context(server):
    count = client_of(server).messages.count_tokens(model="parrot", messages=user("~" * 200000))
    assert count.input_tokens == 200000


def test_thinking_text_and_calls(server):
    fields = {"messages": user(BUSY_TURN), "tools": TOOLS}
    message = create(server, **fields)
    thinking, said, bell, paint = message["content"]
    assert (thinking["thinking"], said) == ("Hm, 𓅓.", text("On it."))
    assert [(use["name"], use["input"]) for use in (bell, paint)] == [
        ("ring_bell", {}),
        ("paint", EAST),
    ]
    assert message["stop_reason"] == "tool_use"
    fewer = create(
        server,
        tool_choice={"type": "auto", "disable_parallel_tool_use": True},
        thinking={"type": "adaptive", "display": "omitted"},
        **fields,
    )
    assert [block["type"] for block in fewer["content"]] == ["text", "tool_use"]


def test_the_events_of_a_stream(server):
    events = named_events(post(server, messages=user(BUSY_TURN), tools=TOOLS, stream=True))
    adapter = pydantic.TypeAdapter(anthropic.types.RawMessageStreamEvent)
    for event in events:
        adapter.validate_python(event)

    def block(index, *deltas):
        return [(name, index) for name in ("content_block_start", *deltas, "content_block_stop")]

    names = [(e.get("delta", {}).get("type", e["type"]), e.get("index")) for e in events]
    assert [key for key, _ in itertools.groupby(names)] == [
        ("message_start", None),
        *block(0, "thinking_delta", "signature_delta"),
        *block(1, "text_delta"),
        *block(2, "input_json_delta"),
        *block(3, "input_json_delta"),
        ("message_delta", None),
        ("message_stop", None),
    ]


def test_every_cut_off_is_max_tokens_and_the_same_streamed(server):
    messages = client_of(server).messages
    fields = {"model": "parrot", "messages": user(BUSY_TURN), "tools": TOOLS}
    needed = messages.create(max_tokens=4000, **fields).usage.output_tokens

    def essence(message):
        # The client makes what it can of a call's arguments that were cut off.
        whole = ["input"] if message.stop_reason == "tool_use" else []
        keys = ["type", "thinking", "signature", "name", *whole]
        blocks = [[getattr(b, k, None) for k in keys] for b in message.content if b.type != "text"]
        # In a stream, text that follows a call is a block of its own.
        blocks.append("".join(b.text for b in message.content if b.type == "text"))
        return blocks, message.stop_reason, message.usage.input_tokens, message.usage.output_tokens

    for limit in range(1, needed + 1):
        message = messages.create(max_tokens=limit, **fields)
        assert message.stop_reason == ("max_tokens" if limit < needed else "tool_use")
        with messages.stream(max_tokens=limit, **fields) as stream:
            assert essence(stream.get_final_message()) == essence(message), limit


def test_cached_tokens_are_not_input_tokens(tiny):
    fields = {"messages": user("Moss grows on stones. " * 8), "max_tokens": 1}
    cold, warm = (create(tiny, **fields)["usage"] for _ in range(2))
    assert warm["cache_read_input_tokens"] > 0
    assert (
        warm["input_tokens"] + warm["cache_read_input_tokens"]
        == cold["input_tokens"] + cold["cache_read_input_tokens"]
    )


IMAGE = {"type": "image", "source": {"type": "base64", "data": ""}}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"max_tokens": None}, "max_tokens is required"),
        ({"max_tokens": 70000}, "This model's maximum context length is 65536 tokens."),
        ({"messages": []}, "messages cannot be empty"),
        ({"messages": user([IMAGE])}, "messages[0].content[0] cannot be used"),
        (
            {"messages": user([{"type": "tool_result", "tool_use_id": "1", "content": [IMAGE]}])},
            "messages[0].content[0].content[0] cannot be used",
        ),
        ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0].role"),
        ({"tools": [{"type": "web_search_20250305", "name": "x"}]}, "web_search_20250305"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool"}}, "tool_choice.name"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool", "name": "sing"}}, "sing"),
        ({"thinking": {"type": "enabled", "budget_tokens": -1}}, "thinking.budget_tokens"),
        ({"stop_sequences": [""]}, "stop_sequences"),
        ({"chat_template_kwargs": {"messages": []}}, "cannot hold messages"),
        ({"mcp_servers": [{}]}, "mcp_servers"),
    ],
)
def test_refusals(server, fields, words):
    assert words in error_of(post(server, **fields), 400, "invalid_request_error")


def test_faults_of_http_have_this_apis_shape(server):
    error_of(post(server, model="other"), 404, "not_found_error")
    error_of(post(server, PATH + "/batches"), 404, "not_found_error")
    error_of(server.get(PATH), 405, "invalid_request_error")
    error_of(server.http.post(server.url + PATH, content="{"), 400, "invalid_request_error")


def test_keys_and_a_failing_engine(build_dir, tmp_path):
    with agents.run_agent_parrot(build_dir, tmp_path, "--api-key", "sesame") as server:
        assert post(server).status_code == 401
        fields = {"model": "parrot", "messages": user("Hi"), "max_tokens": 9}
        with pytest.raises(anthropic.AuthenticationError):
            client_of(server).messages.create(**fields)
        messages = client_of(server, "sesame").messages
        with pytest.raises(anthropic.APIStatusError, match="parrot is no more"):
            list(messages.create(stream=True, extra_body={"seed": FAILING}, **fields))


def test_a_real_model_streams_what_chat_says(model):
    fields = {"messages": user("Name a river."), "max_tokens": 12, **GREEDY}
    chat = model.client.chat.completions.create(**fields)
    with client_of(model).messages.stream(**fields) as stream:
        assert "".join(stream.text_stream) == chat.choices[0].message.content


def test_a_real_model_goes_on_with_its_own_message(model):
    messages = [*user("Count to ten."), {"role": "assistant", "content": "1, 2, 3, 4,"}]
    message = client_of(model).messages.create(messages=messages, max_tokens=3, **GREEDY)
    assert message.content[0].text == " 5,"


def test_a_real_model_fills_a_pydantic_model(model):
    class Tide(pydantic.BaseModel):
        phase: Literal["ebb", "flood"]
        high: bool

    message = client_of(model).messages.parse(
        messages=user("The tide, in JSON."), output_format=Tide, max_tokens=100, **GREEDY
    )
    assert isinstance(message.parsed_output, Tide)


def test_a_real_model_makes_a_tool_round_trip(model):
    import jsonschema

    create = client_of(model).messages.create
    messages = user("Paint the east wall.")
    choice = {"type": "tool", "name": "paint", "disable_parallel_tool_use": True}
    first = create(messages=messages, tools=TOOLS, tool_choice=choice, max_tokens=100, **GREEDY)
    (use,) = first.content
    assert first.stop_reason == "tool_use"
    jsonschema.validate(use.input, PAINT)
    result = {"type": "tool_result", "tool_use_id": use.id, "content": "Done."}
    messages += [
        {"role": "assistant", "content": first.content},
        *user([result, text("Which wall?")]),
    ]
    assert create(messages=messages, tools=TOOLS, max_tokens=8, **GREEDY).content[0].text
