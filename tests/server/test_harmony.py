"""gpt-oss's format, through each protocol."""

import json
import re

import pytest
from server.agents import CHAT_HISTORY, CHAT_TOOLS, EAST, PAINT, named_events
from server.conftest import VERBATIM
from server.helpers import CHAT, ok, run_parrot, user
from server.test_tools import NAMED, STRICT_PAINT, TIDE, calls_of, turn_of
from support.checkpoints import write_tokenizer

MARKERS = [
    f"<|{name}|>" for name in ["start", "end", "message", "channel", "constrain", "call", "return"]
]
GPT_OSS_SIGNS = (
    "{# <|channel|><|message|> You are ChatGPT, a large language model trained by OpenAI. "
    "# Valid channels: analysis, commentary, final. #}"
)
VLLM_FLAGS = "--tool-call-parser openai --reasoning-parser openai_gptoss --enable-auto-tool-choice"

NEXT = "<|end|><|start|>assistant"
THOUGHT = "<|channel|>analysis<|message|>Hm." + NEXT
FINAL = "<|channel|>final<|message|>"
JSON = json.dumps(EAST)
CALL = f"<|channel|>commentary to=functions.paint <|constrain|>json<|message|>{JSON}<|call|>"
BUSY_TURN = f"{THOUGHT}<|channel|>commentary<|message|>On it.{NEXT}{CALL}Never said."


@pytest.fixture(scope="module")
def harmony_folder(tmp_path_factory):
    from tokenizers import Tokenizer

    folder = tmp_path_factory.mktemp("harmony")
    write_tokenizer(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(MARKERS)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(GPT_OSS_SIGNS)
    return folder


@pytest.fixture(scope="module")
def server(build_dir, harmony_folder):
    """It says what it is sent."""
    flags = ["--chat-template", VERBATIM, *VLLM_FLAGS.split()]
    with run_parrot(build_dir, harmony_folder, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def unflagged(build_dir, harmony_folder):
    with run_parrot(build_dir, harmony_folder) as server:
        yield server


def prompt_of(server, messages, **fields):
    tokens = ok(server.post("/tokenize", messages=messages, **fields))["tokens"]
    prompt = ok(server.post("/detokenize", tokens=tokens))["prompt"]
    return re.sub(r"date: \d{4}-\d\d-\d\d", "date: TODAY", prompt)


def test_chat_sorts_the_channels_and_stops_at_a_call(server):
    turn = turn_of(server, BUSY_TURN, tools=CHAT_TOOLS)
    assert (turn["reasoning"], turn["content"]) == ("Hm.", "On it.")
    assert (calls_of(turn), turn["finish"]) == ([("paint", EAST)], "tool_calls")
    text = f"{THOUGHT}{THOUGHT}{FINAL}Yes.<|return|>Never said."
    for extra in [{}, {"include_stop_str_in_output": True, "skip_special_tokens": False}]:
        turn = turn_of(server, text, extra)
        assert (turn["reasoning"], turn["content"], turn["finish"]) == ("Hm.\nHm.", "Yes.", "stop")


def test_a_call_that_is_not_allowed_is_no_answer(server):
    turn = turn_of(server, BUSY_TURN, tools=CHAT_TOOLS, tool_choice="none")
    assert (turn["content"], turn["calls"], turn["finish"]) == ("On it.", [], "stop")


def test_no_header_shows_wherever_the_limit_falls(server):
    text = f"{THOUGHT} to=functions.paint<|channel|>commentary json<|message|>{JSON}"
    for limit in range(1, ok(server.post("/tokenize", prompt=text))["count"]):
        turn = turn_of(server, text, tools=CHAT_TOOLS, max_tokens=limit)
        assert "Hm.".startswith(turn["reasoning"]) and not turn["content"]
        assert all(JSON.startswith(arguments) for _, arguments in turn["calls"])
        assert turn["finish"] == "length"


def test_responses_has_an_item_for_each_message(server):
    fields = {"input": BUSY_TURN, "tools": [{"type": "function", "name": "paint"}]}
    streamed = named_events(server.post("/v1/responses", stream=True, **fields))[-1]["response"]
    for response in [ok(server.post("/v1/responses", **fields)), streamed]:
        thought, text, call = response["output"]
        assert (thought["content"][0]["text"], text["content"][0]["text"]) == ("Hm.", "On it.")
        assert (call["name"], call["arguments"]) == ("paint", JSON)


@pytest.mark.parametrize(
    "start", [FINAL, THOUGHT + FINAL, THOUGHT + "<|channel|>final <|constrain|>json<|message|>"]
)
def test_responses_gives_logprobs_for_the_text_alone(server, start):
    fields = {"input": start + "Yes.<|return|>", "top_logprobs": 1}
    streamed = named_events(server.post("/v1/responses", stream=True, **fields))[-1]["response"]
    for response in [ok(server.post("/v1/responses", **fields)), streamed]:
        entries = response["output"][-1]["content"][0]["logprobs"]
        assert "".join(entry["token"] for entry in entries) == "Yes."


def test_messages_has_a_block_for_each_message(server):
    tools = [{"name": "paint", "input_schema": PAINT}]
    fields = {"messages": user(BUSY_TURN), "tools": tools, "max_tokens": 400}
    message = ok(server.post("/v1/messages", **fields))
    thought, text, call = message["content"]
    assert (thought["thinking"], text["text"], call["input"]) == ("Hm.", "On it.", EAST)
    assert message["stop_reason"] == "tool_use"
    events = named_events(server.post("/v1/messages", stream=True, **fields))
    deltas = [event["delta"] for event in events if event["type"] == "content_block_delta"]
    for key, whole in [("thinking", "Hm."), ("text", "On it."), ("partial_json", JSON)]:
        assert "".join(delta.get(key, "") for delta in deltas) == whole


@pytest.mark.parametrize("start", ["", THOUGHT])
def test_a_grammar_holds_with_or_without_reasoning(server, start):
    reasoning = "Hm." if start else ""
    for choice in ["required", NAMED]:
        turn = turn_of(server, start + CALL, tools=CHAT_TOOLS, tool_choice=choice)
        assert (turn["reasoning"], calls_of(turn)) == (reasoning, [("paint", EAST)])
    for tools in [{}, {"tools": CHAT_TOOLS}, {"tools": [STRICT_PAINT]}]:
        text = start + FINAL + '{"tide": "ebb"}<|return|>'
        turn = turn_of(server, text, response_format=TIDE, **tools)
        assert (turn["reasoning"], turn["content"]) == (reasoning, '{"tide": "ebb"}')
    for tools in [{}, {"tools": CHAT_TOOLS}]:
        extra = {"structured_outputs": {"choice": ["ebb"]}}
        turn = turn_of(server, start + FINAL + "Just words.", extra, **tools)
        assert (turn["reasoning"], turn["content"], turn["finish"]) == (reasoning, "ebb", "stop")


def test_a_budget_leads_to_the_final_channel(server):
    text = "<|channel|>analysis<|message|>" + "0123456789" * 4
    turn = turn_of(server, text, {"thinking_token_budget": 3})
    assert turn["reasoning"] == "012" and turn["content"].isdigit()


def test_the_parsers_need_no_flags(unflagged):
    for words in ["Harmony format", "tool call parser openai", "parser openai_gptoss"]:
        assert words in unflagged.log()


# The prompts below are what openai-harmony 0.0.8 writes for the same conversations.
SYSTEM = (
    "<|start|>system<|message|>You are ChatGPT, a large language model trained by OpenAI.\n"
    "Knowledge cutoff: 2024-06\nCurrent date: TODAY\n\nReasoning: %s\n\n"
    "# Valid channels: analysis, commentary, final. Channel must be included for every message."
)
MIX = {
    "type": "object",
    "required": ["hue"],
    "properties": {
        "hue": {"type": "string", "enum": ["red", "blue"], "default": "red", "title": "Hue"},
        "parts": {"type": "integer", "enum": [1, 2], "default": 1, "description": "How many."},
        "items": {"type": "array", "items": {"type": "string"}},
        "tin": {"type": "object", "properties": {"lid": {"type": ["boolean", "null"]}}},
        "base": {"oneOf": [{"type": "string", "description": "Named."}, {"type": "number"}]},
    },
}
DECLARED = """<|start|>developer<|message|># Tools

## functions

namespace functions {

type ring_bell = () => any;

// Mix.
// Stir.
type mix = (_: {
// Hue
//
hue: "red" | "blue", // default: red
// How many.
parts?: number, // default: 1
items?: string[],
tin?: {
    lid?: boolean | null,
    },
base?:
 | string // Named.
 | number
,
}) => any;

} // namespace functions<|end|>"""


def test_tools_and_effort_reach_the_prompt(unflagged):
    mix = {"function": {"name": "mix", "description": "Mix.\nStir.", "parameters": MIX}}
    prompt = prompt_of(unflagged, user("Hi"), tools=[CHAT_TOOLS[0], mix], reasoning_effort="high")
    assert prompt == (
        SYSTEM % "high"
        + "\nCalls to these tools must go to the commentary channel: 'functions'.<|end|>"
        + f"{DECLARED}<|start|>user<|message|>Hi{NEXT}"
    )


def test_reasoning_stays_until_an_answer_follows(unflagged):
    expected = (
        SYSTEM % "medium"
        + "<|end|><|start|>developer<|message|># Instructions\n\nBe brief.<|end|>"
        + f"<|start|>user<|message|>oak\nash{NEXT}{THOUGHT}<|channel|>commentary<|message|>On it."
        + f"{NEXT} to=functions.paint<|channel|>commentary json<|message|>{JSON}<|call|>"
        + "<|start|>functions.paint to=assistant<|channel|>commentary<|message|>Done.<|end|>"
        + "<|start|>developer<|message|># Instructions\n\nIt is late.<|end|>"
        + f"<|start|>user<|message|>Thanks.{NEXT}"
    )
    assert prompt_of(unflagged, CHAT_HISTORY) == expected
    answer = {"role": "assistant", "content": "Bye.", "reasoning": "So."}
    answered = expected.replace(THOUGHT, "") + f"{FINAL}Bye.{NEXT}"
    assert prompt_of(unflagged, [*CHAT_HISTORY, answer]) == answered
    continued = prompt_of(unflagged, [*user("Hi"), answer], continue_final_message=True)
    assert continued.endswith(THOUGHT.replace("Hm.", "So.") + FINAL + "Bye.")


@pytest.mark.parametrize("ids, order", [("ba", ["b", "a"]), ("xy", ["a", "b"])])
def test_each_result_comes_from_its_own_tool(unflagged, ids, order):
    calls = [{"id": name, "function": {"name": name, "arguments": '{"n":1}'}} for name in "ab"]
    results = [{"role": "tool", "tool_call_id": each, "content": "Done."} for each in ids]
    asked = {"role": "assistant", "content": None, "tool_calls": calls}
    prompt = prompt_of(unflagged, [*user("Hi"), asked, *results])
    assert prompt.count('<|message|>{"n":1}<|call|>') == 2
    assert re.findall(r"functions\.(\w) to=assistant", prompt) == order


@pytest.mark.parametrize(
    "fields, cause",
    [
        ({"reasoning_effort": "max"}, "low, medium or high"),
        ({"chat_template_kwargs": {"builtin_tools": ["python"]}}, "builtin_tools"),
        ({"messages": [{"role": "tool", "content": "Done."}]}, "no earlier call"),
        ({"messages": [{"role": "owl", "content": "Hoo."}]}, '"owl"'),
    ],
)
def test_what_harmony_cannot_say_is_refused(unflagged, fields, cause):
    response = unflagged.post(CHAT, **{"messages": user("Hi")} | fields)
    assert response.status_code == 400 and cause in response.json()["error"]["message"]
