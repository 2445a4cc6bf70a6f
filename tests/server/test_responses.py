import itertools
import json
from typing import Literal

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from server.agents import BUSY_TURN, EAST, PAINT, SHOW, named_events
from server.helpers import FAILING, SLOW, ok, refused, user, wait_for_load, wait_until

from server import agents

PATH = "/v1/responses"
TOOLS = [{"type": "function"} | tool["function"] for tool in agents.CHAT_TOOLS]
ENDLESS = {"input": "Rain", "max_output_tokens": 60000, "ignore_eos": True, "seed": SLOW}


@pytest.fixture(scope="module")
def server(build_dir, tmp_path_factory):
    env = {"VLLM_ENABLE_RESPONSES_API_STORE": "1"}
    with agents.run_agent_parrot(build_dir, tmp_path_factory.mktemp("agent"), env=env) as server:
        yield server


@pytest.fixture(scope="module")
def model(build_dir, real_model):
    with agents.run_real_agent(build_dir, real_model) as server:
        yield server.client


def create(server, **fields):
    response = ok(server.post(PATH, **fields))
    Response.model_validate(response)
    return response


def stream(server, **fields):
    events = named_events(server.post(PATH, stream=True, **fields))
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    return events


def essence(response):
    """What differs neither between runs, nor by where a stream puts text that follows a call."""
    items = [
        {key: value for key, value in item.items() if key not in ("id", "call_id")}
        for item in response["output"]
        if item["type"] != "message"
    ]
    text = Response.model_validate(response).output_text
    return response["status"], text, items, response["usage"] | {"input_tokens_details": None}


def text_of(response):
    (message,) = response["output"]
    return message["content"][0]["text"]


def shown(server, **fields):
    return json.loads(text_of(create(server, **SHOW, **fields)))


def test_text_with_usage_and_the_request_repeated(server):
    fields = {"metadata": {"k": "v"}, "temperature": 0.5, "instructions": "Be brief."}
    response = create(server, input="Salt and 𓅓", **fields)
    assert (response["status"], text_of(response)) == ("completed", "Salt and 𓅓")
    assert fields.items() <= response.items()
    count = ok(server.post("/tokenize", prompt="Salt and 𓅓"))["count"]
    usage = response["usage"]
    assert (usage["input_tokens"], usage["output_tokens"]) == (count, count + 1)
    assert usage["total_tokens"] == 2 * count + 1


def test_items_reach_the_template_as_chat_messages_do(server):
    parts = [{"type": "input_text", "text": text} for text in ("oak", "ash")]
    items = [
        {"role": "user", "content": parts},
        {
            "type": "reasoning",
            "summary": [],
            "content": [{"type": "reasoning_text", "text": "Hm."}],
        },
        {"role": "assistant", "content": [{"type": "output_text", "text": "On it."}]},
        {
            "type": "function_call",
            "call_id": "call_1",
            "name": "paint",
            "arguments": json.dumps(EAST),
        },
        {"type": "function_call_output", "call_id": "call_1", "output": "Done."},
        {"role": "developer", "content": "It is late."},
        {"type": "message", "role": "user", "content": "Thanks."},
    ]
    assert shown(
        server, instructions="Be brief.", input=items, tools=TOOLS, reasoning={"effort": "low"}
    ) == agents.shown_by_chat(
        server, agents.CHAT_HISTORY, tools=agents.CHAT_TOOLS, reasoning_effort="low"
    )


def test_reasoning_text_and_calls(server):
    response = create(server, input=BUSY_TURN, tools=TOOLS)
    reasoning, message, bell, paint = response["output"]
    assert reasoning["content"] == [{"type": "reasoning_text", "text": "Hm, 𓅓."}]
    assert message["content"][0]["text"] == "On it."
    assert (bell["name"], bell["arguments"]) == ("ring_bell", "{}")
    assert (paint["name"], json.loads(paint["arguments"])) == ("paint", EAST)
    assert bell["call_id"] != paint["call_id"]
    assert response["usage"]["output_tokens_details"]["reasoning_tokens"] > 0
    one = create(server, input=BUSY_TURN, tools=TOOLS, parallel_tool_calls=False)
    assert [item["type"] for item in one["output"]] == ["reasoning", "message", "function_call"]


def test_the_events_of_a_stream(server):
    events = stream(server, input=BUSY_TURN, tools=TOOLS)
    adapter = pydantic.TypeAdapter(ResponseStreamEvent)
    for event in events:
        adapter.validate_python(event)

    def item(name):
        inner = [name + ".delta", name + ".done"]
        if name != "function_call_arguments":
            inner = ["content_part.added", *inner, "content_part.done"]
        return ["output_item.added", *inner, "output_item.done"]

    types = [key for key, _ in itertools.groupby(e["type"] for e in events)]
    items = item("reasoning_text") + item("output_text") + 2 * item("function_call_arguments")
    assert types == ["response." + name for name in ["created", "in_progress", *items, "completed"]]
    output = events[-1]["response"]["output"]
    assert [e["item"] for e in events if e["type"].endswith("item.done")] == output
    for index, done in enumerate(output):
        deltas = [e for e in events if "delta" in e and e["output_index"] == index]
        assert {e["item_id"] for e in deltas} == {done["id"]}
        whole = done.get("arguments") or done["content"][0]["text"]
        assert "".join(e["delta"] for e in deltas) == whole


def test_every_cut_off_is_incomplete_and_the_same_streamed(server):
    fields = {"input": BUSY_TURN, "tools": TOOLS}
    needed = create(server, **fields)["usage"]["output_tokens"]
    for limit in range(1, needed + 1):
        response = create(server, max_output_tokens=limit, **fields)
        streamed = stream(server, max_output_tokens=limit, **fields)[-1]["response"]
        assert essence(streamed) == essence(response), limit
        reason = {"reason": "max_output_tokens"} if limit < needed else None
        assert response["incomplete_details"] == reason
        assert response["status"] == ("incomplete" if reason else "completed")
        for item in response["output"]:
            if item["type"] == "function_call" and item["status"] == "completed":
                assert json.loads(item["arguments"]) in ({}, EAST)


def test_the_official_stream_helper(server):
    with server.client.responses.stream(model="parrot", input=BUSY_TURN, tools=TOOLS) as events:
        response = events.get_final_response()
    assert response.output_text == "On it."
    assert [item.name for item in response.output[2:]] == ["ring_bell", "paint"]
    # Its output is valid input.
    results = [
        {"type": "function_call_output", "call_id": item.call_id, "output": "Done."}
        for item in response.output[2:]
    ]
    again = server.client.responses.create(model="parrot", input=[*response.output, *results])
    assert again.output_text == "Done."


def test_logprobs_spell_the_text(server):
    fields = {"input": "<think>Hm.</think>\n\nᚠ𓅓 salt", "top_logprobs": 2}
    part = create(server, **fields)["output"][1]["content"][0]
    assert bytes(b for entry in part["logprobs"] for b in entry["bytes"]).decode() == part["text"]
    assert {len(entry["top_logprobs"]) for entry in part["logprobs"]} == {2}
    deltas = [e for e in stream(server, **fields) if e["type"].endswith("output_text.delta")]
    assert [entry for e in deltas for entry in e["logprobs"]] == part["logprobs"]


def test_truncation(server):
    fields = {"input": "~" * 70000, "max_output_tokens": 4}
    assert "maximum context length" in server.post(PATH, **fields).json()["error"]["message"]
    assert create(server, truncation="auto", **fields)["usage"]["total_tokens"] == 65536


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": []}, "input"),
        ({"input": 3}, "input"),
        ({"input": user([{"type": "input_file"}])}, "input[0].content[0].type"),
        ({"input": user([{"type": "input_image", "image_url": "data:,"}])}, "input[0].content[0]"),
        ({"input": [{"type": "item_reference", "id": "x"}]}, "input[0].type"),
        ({"input": [{"role": "bard", "content": "x"}]}, "input[0].role"),
        ({"input": [{"type": "function_call", "arguments": "{"}]}, "input[0].arguments"),
        (
            {"input": [{"type": "reasoning", "encrypted_content": "x"}]},
            "input[0].encrypted_content",
        ),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tool_choice": {"type": "allowed_tools"}}, "tool_choice.type"),
        ({"tools": TOOLS, "top_logprobs": 1}, "top_logprobs"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"text": {"verbosity": "low"}}, "text.verbosity"),
        ({"reasoning": {"effort": "some"}}, "reasoning.effort"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"n": 2}, "n"),
        ({"metadata": {"key": "x" * 2**21}}, "metadata"),
        ({"chat_template_kwargs": {"add_generation_prompt": False}}, "chat_template_kwargs"),
        ({"max_output_tokens": 70000}, "max_output_tokens"),
        ({"max_output_tokens": 70000, "background": True}, "max_output_tokens"),
        ({"background": True, "stream": True}, "background"),
        ({"background": True, "store": False}, "background"),
    ],
)
def test_refusals(server, fields, param):
    refused(server.post(PATH, **{"input": "Hi"} | fields), param)


def test_a_stored_response_is_retrieved_and_deleted(server):
    responses = server.client.responses
    for response in (create(server, input="Hi"), stream(server, input="Hi")[-1]["response"]):
        assert ok(server.get(f"{PATH}/{response['id']}")) == response
        refused(server.get(f"{PATH}/{response['id']}?stream=true"), "stream")
        refused(server.post(f"{PATH}/{response['id']}/cancel"), "response_id")
        responses.delete(response["id"])
        with pytest.raises(openai.NotFoundError):
            responses.retrieve(response["id"])
    unstored = create(server, input="Hi", store=False)
    refused(server.get(f"{PATH}/{unstored['id']}"), "response_id", 404)


def test_a_previous_response_gives_its_conversation_but_not_its_instructions(server):
    first = create(server, input="One.", instructions="Forgotten.")
    second = create(server, input="Two.", previous_response_id=first["id"])
    messages = shown(server, input="Three.", previous_response_id=second["id"])[0]
    assert [(message["role"], message["content"]) for message in messages] == [
        ("user", "One."),
        ("assistant", "One."),
        ("user", "Two."),
        ("assistant", "Two."),
        ("user", "Three."),
    ]


def test_background(server):
    responses = server.client.responses
    queued = responses.create(model="parrot", input="Later.", background=True)
    assert (queued.status, queued.output) == ("queued", [])
    wait_until(lambda: responses.retrieve(queued.id).status == "completed")
    assert responses.retrieve(queued.id).output_text == "Later."


def test_cancelling_frees_the_engine(server):
    responses = server.client.responses
    id = create(server, background=True, **ENDLESS)["id"]
    wait_for_load(server, 1)
    assert responses.retrieve(id).status == "in_progress"
    refused(server.post(PATH, input="Hi", previous_response_id=id), "previous_response_id")
    assert responses.cancel(id).status == "cancelled"
    wait_for_load(server, 0)
    assert responses.cancel(id).status == responses.retrieve(id).status == "cancelled"


def test_without_a_store(parrot):
    response = create(parrot, input="Hi", store=True, request_id="mine")
    assert (response["id"], response["store"]) == ("resp_mine", False)
    assert "STORE=1" in refused(parrot.get(PATH + "/resp_mine"), "response_id", 404)
    later = parrot.post(PATH, input="Hi", previous_response_id="resp_mine")
    refused(later, "previous_response_id", 404)
    refused(parrot.post(PATH, input="Hi", background=True), "background")


def test_a_failure_ends_the_stream(build_dir, tmp_path):
    with agents.run_agent_parrot(build_dir, tmp_path) as server:
        events = stream(server, input="Hi", seed=FAILING)
    assert [e["type"] for e in events][::2] == ["response.created", "response.failed"]
    assert "no more" in Response.model_validate(events[-1]["response"]).error.message


def test_a_real_model_streams_what_chat_says(model):
    fields = {"model": "real", "temperature": 0}
    chat = model.chat.completions.create(messages=user("Name a river."), max_tokens=12, **fields)
    with model.responses.stream(input="Name a river.", max_output_tokens=12, **fields) as events:
        text = "".join(e.delta for e in events if e.type == "response.output_text.delta")
        assert text == events.get_final_response().output_text == chat.choices[0].message.content


def test_a_real_model_fills_a_pydantic_model(model):
    class Tide(pydantic.BaseModel):
        phase: Literal["ebb", "flood"]
        high: bool

    response = model.responses.parse(
        model="real", input="The tide, in JSON.", text_format=Tide, temperature=0
    )
    assert isinstance(response.output_parsed, Tide)


def test_a_real_model_makes_a_tool_round_trip(model):
    import jsonschema

    fields = {"model": "real", "temperature": 0, "tools": TOOLS, "parallel_tool_calls": False}
    items = user("Paint the east wall.")
    choice = {"type": "function", "name": "paint"}
    (call,) = model.responses.create(input=items, tool_choice=choice, **fields).output
    jsonschema.validate(json.loads(call.arguments), PAINT)
    items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": "Done."}]
    items += user("Which wall was that?")
    assert model.responses.create(input=items, max_output_tokens=8, **fields).output_text
