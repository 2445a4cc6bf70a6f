"""Tool calls and reasoning, through the official client. The parrot says what it is sent, as far as
a grammar lets it, and a comment in a request's template picks the format."""

import json
import re
import subprocess

import jsonschema
import pytest
from server.conftest import VERBATIM
from server.helpers import CHAT, chunks, ok, refused, run_parrot, user
from support.checkpoints import copy_checkpoint

WALLS = {"enum": ["east", "west"]}
PAINT_SCHEMA = {
    "type": "object",
    "$defs": {"Wall": WALLS},
    "properties": {
        "wall": {"$ref": "#/$defs/Wall"},
        "coats": {"type": "integer", "minimum": 1, "maximum": 3},
    },
    "required": ["wall", "coats"],
    "additionalProperties": False,
}
BELL = {"type": "function", "function": {"name": "ring_bell"}}
PAINT = {"type": "function", "function": {"name": "paint", "parameters": PAINT_SCHEMA}}
STRICT_PAINT = {"type": "function", "function": PAINT["function"] | {"strict": True}}
TOOLS = [BELL, PAINT]
EAST = {"wall": "east", "coats": 2}
NAMED = {"type": "function", "function": {"name": "paint"}}
TIDE = {
    "type": "json_schema",
    "json_schema": {
        "name": "tide",
        "schema": {
            "type": "object",
            "properties": {"tide": {"enum": ["ebb", "flood"]}},
            "required": ["tide"],
            "additionalProperties": False,
        },
    },
}
SPECIAL = ["[TOOL_CALLS]", "[ARGS]", "<|channel|>", "<|message|>", "<|end|>", "<|start|>", '<|"|>']


def hermes(name, arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


@pytest.fixture(scope="module")
def marked_folder(parrot_folder, tmp_path_factory):
    """Some markers are special tokens, and the think tags are ordinary ones."""
    from tokenizers import Tokenizer

    folder = copy_checkpoint(parrot_folder, tmp_path_factory.mktemp("marked"))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


@pytest.fixture(scope="module")
def caller(build_dir, marked_folder):
    flags = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    with run_parrot(build_dir, marked_folder, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def thinker(build_dir, marked_folder):
    flags = ["--tool-call-parser", "hermes", "--reasoning-parser", "qwen3"]
    with run_parrot(build_dir, marked_folder, *flags) as server:
        yield server


@pytest.fixture(scope="module")
def trusting(build_dir, marked_folder):
    with run_parrot(build_dir, marked_folder, "--trust-request-chat-template") as server:
        yield server


@pytest.fixture(scope="module")
def babbler(start):
    with start("--trust-request-chat-template", "--reasoning-parser", "none") as server:
        yield server


def template_with(signs):
    return {"chat_template": "{# " + signs + " #}" + VERBATIM}


def create(server, text, extra=None, **fields):
    fields = {"messages": user(text), "max_tokens": 400, "temperature": 0} | fields
    return server.client.chat.completions.create(model="", extra_body=extra, **fields)


def read_stream(stream):
    turn = {"content": "", "reasoning": "", "calls": []}
    ids = []
    for chunk in stream:
        (choice,) = chunk.choices
        reasoning = getattr(choice.delta, "reasoning", None)
        assert reasoning == getattr(choice.delta, "reasoning_content", None)
        turn["reasoning"] += reasoning or ""
        turn["content"] += choice.delta.content or ""
        turn["finish"] = choice.finish_reason
        for call in choice.delta.tool_calls or []:
            if call.index == len(ids):
                assert call.id and call.id not in ids and call.type == "function"
                ids.append(call.id)
                turn["calls"].append([call.function.name, ""])
            else:
                assert (call.index, call.id, call.function.name) == (len(ids) - 1, None, None)
            turn["calls"][-1][1] += call.function.arguments
    return turn


def turn_of(server, text, extra=None, **fields):
    """The reply, which must be the same streamed and not."""
    (choice,) = create(server, text, extra, **fields).choices
    message = choice.message
    assert message.reasoning == message.reasoning_content
    turn = {
        "content": message.content or "",
        "reasoning": message.reasoning or "",
        "calls": [[c.function.name, c.function.arguments] for c in message.tool_calls or []],
        "finish": choice.finish_reason,
    }
    assert read_stream(create(server, text, extra, stream=True, **fields)) == turn
    return turn


def calls_of(turn):
    return [(name, json.loads(arguments)) for name, arguments in turn["calls"]]


def test_no_arguments_are_lost(caller):
    text = '<tool_call>{"name": "ring_bell"}</tool_call>' + hermes("paint", EAST)
    turn = turn_of(caller, text, tools=TOOLS)
    assert turn["calls"] == [["ring_bell", "{}"], ["paint", json.dumps(EAST)]]


def test_parallel_calls_have_their_own_indexes_and_ids(caller):
    text = hermes("paint", EAST) + "\n" + hermes("paint", {"wall": "west", "coats": 1})
    turn = turn_of(caller, text, tools=TOOLS)
    assert [arguments["wall"] for _, arguments in calls_of(turn)] == ["east", "west"]
    assert turn["finish"] == "tool_calls"
    message = create(caller, text, tools=TOOLS).choices[0].message
    assert message.content is None
    assert all(re.fullmatch("chatcmpl-tool-[0-9a-f]{16}", call.id) for call in message.tool_calls)
    first_only = turn_of(caller, text, tools=TOOLS, parallel_tool_calls=False)
    assert calls_of(first_only) == [("paint", EAST)]


@pytest.mark.parametrize("choice, finish", [(NAMED, "stop"), ("required", "tool_calls")])
def test_a_forced_call_opens_with_its_id_type_and_name(caller, choice, finish):
    turn = turn_of(caller, hermes("paint", EAST), tools=TOOLS, tool_choice=choice)
    assert (calls_of(turn), turn["content"], turn["finish"]) == ([("paint", EAST)], "", finish)


def test_a_call_that_is_cut_off_ends_with_length(caller):
    text = hermes("paint", EAST)
    needed = create(caller, text, tools=TOOLS).usage.completion_tokens
    for limit in range(1, needed):
        assert turn_of(caller, text, tools=TOOLS, max_tokens=limit)["finish"] == "length"


def test_what_is_no_call_stays_content(caller):
    for text in ["Just words.", "<tool_call>{paint it}</tool_call>"]:
        turn = turn_of(caller, text, tools=TOOLS)
        assert (turn["content"], turn["calls"], turn["finish"]) == (text, [], "stop")
    call = hermes("paint", EAST)
    assert turn_of(caller, "At once. " + call, tools=TOOLS)["content"] == "At once. "
    assert turn_of(caller, call, tools=TOOLS, tool_choice="none")["content"] == call
    assert turn_of(caller, call)["content"] == call
    assert "tool_calls" not in ok(caller.post(CHAT, messages=user("Hi")))["choices"][0]["message"]


def test_a_stop_string_may_close_a_call(caller):
    turn = turn_of(caller, hermes("paint", EAST) * 2, tools=TOOLS, stop="</tool_call>")
    assert (calls_of(turn), turn["finish"]) == ([("paint", EAST)], "tool_calls")


def test_a_choice_of_strings_can_force_a_call(caller):
    forced = {"structured_outputs": {"choice": [hermes("paint", EAST)]}}
    assert calls_of(turn_of(caller, "Hello", forced, tools=TOOLS)) == [("paint", EAST)]
    response = caller.post(CHAT, messages=user("a"), tools=TOOLS, tool_choice="required", **forced)
    assert response.status_code == 400 and "cannot be combined" in response.text


def test_tools_go_with_a_response_format(caller):
    both = {"tools": TOOLS, "response_format": TIDE}
    assert calls_of(turn_of(caller, hermes("paint", EAST), **both)) == [("paint", EAST)]
    assert turn_of(caller, '{"tide": "ebb"}', **both)["content"] == '{"tide": "ebb"}'
    assert not turn_of(caller, "Just words.", **both)["content"].startswith("J")


JSON = json.dumps(EAST)
FORMATS = {
    "<tool_call>": hermes("paint", EAST),
    '"parameters": ipython': f'{{"name": "paint", "parameters": {JSON}}}',
    "[func_name1(": f'[{{"name": "paint", "arguments": {JSON}}}]',
    "<|tool_call|>": f'<|tool_call|>[{{"name": "paint", "arguments": {JSON}}}]',
    "functools[": f'functools[{{"name": "paint", "arguments": {JSON}}}]',
    "[TOOL_CALLS]": f'[TOOL_CALLS][{{"name": "paint", "arguments": {JSON}}}]',
    "[TOOL_CALLS][ARGS]": f"[TOOL_CALLS]paint[ARGS]{JSON}",
    "<tool_call><function=<parameter=": "<tool_call>\n<function=paint>\n<parameter=wall>\neast\n"
    "</parameter>\n<parameter=coats>\n2\n</parameter>\n</function>\n</tool_call>",
    "</arg_key>": "<tool_call>paint<arg_key>wall</arg_key><arg_value>east</arg_value>"
    "<arg_key>coats</arg_key><arg_value>2</arg_value></tool_call>",
    "</arg_key>\n": "<tool_call>paint\n<arg_key>wall</arg_key>\n<arg_value>east</arg_value>\n"
    "<arg_key>coats</arg_key>\n<arg_value>2</arg_value>\n</tool_call>",
    "<minimax:tool_call>": '<minimax:tool_call>\n<invoke name="paint">\n<parameter name="wall">east'
    '</parameter>\n<parameter name="coats">2</parameter>\n</invoke>\n</minimax:tool_call>',
    "<｜tool▁calls▁begin｜>```json": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function"
    f"<｜tool▁sep｜>paint\n```json\n{JSON}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "<｜tool▁calls▁begin｜>": "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>paint"
    f"<｜tool▁sep｜>{JSON}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "｜DSML｜tool_calls>": '<｜DSML｜tool_calls>\n<｜DSML｜invoke name="paint">\n'
    '<｜DSML｜parameter name="wall" string="true">east</｜DSML｜parameter>\n'
    '<｜DSML｜parameter name="coats" string="false">2</｜DSML｜parameter>\n'
    "</｜DSML｜invoke>\n</｜DSML｜tool_calls>",
    "<|tool_calls_section_begin|>": "<|tool_calls_section_begin|><|tool_call_begin|>"
    f"functions.paint:0<|tool_call_argument_begin|>{JSON}<|tool_call_end|>"
    "<|tool_calls_section_end|>",
    "<|tool_call>": '<|tool_call>call:paint{wall:<|"|>east<|"|>,coats:2}<tool_call|>',
    "<|channel|><|message|>": "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    f"<|channel|>commentary to=functions.paint <|constrain|>json<|message|>{JSON}",
}


@pytest.mark.parametrize("signs", FORMATS)
@pytest.mark.parametrize(
    "fields",
    [{"tools": TOOLS, "tool_choice": "required"}, {"tools": [BELL, STRICT_PAINT]}],
    ids=["required", "strict"],
)
def test_a_grammar_allows_the_models_own_format_and_no_wrong_argument(trusting, signs, fields):
    text = FORMATS[signs]
    turn = turn_of(trusting, text, template_with(signs), **fields)
    assert (calls_of(turn), turn["content"], turn["finish"]) == (
        [("paint", EAST)],
        "",
        "tool_calls",
    )
    wrong = create(trusting, text.replace("2", "7"), template_with(signs), **fields).choices[0]
    assert "7" not in wrong.message.tool_calls[0].function.arguments


@pytest.mark.parametrize("signs", ["<tool_call>", "[func_name1("])
def test_strict_tools_leave_text_free(trusting, signs):
    turn = turn_of(trusting, "Just [é] words.", template_with(signs), tools=[STRICT_PAINT])
    assert (turn["content"], turn["finish"]) == ("Just [é] words.", "stop")


def test_harmony_answers_on_the_final_channel(trusting):
    harmony = template_with("<|channel|><|message|>")
    text = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>"
    formatted = {"response_format": TIDE}
    for fields in [{}, formatted, formatted | {"tools": TOOLS}, {"tools": [STRICT_PAINT]}]:
        turn = turn_of(trusting, text + '{"tide": "ebb"}', harmony, **fields)
        assert (turn["reasoning"], turn["content"]) == ("Hm.", '{"tide": "ebb"}')
    for limit in range(1, ok(trusting.post("/tokenize", prompt=text))["count"]):
        assert "<|" not in turn_of(trusting, text, harmony, max_tokens=limit)["content"]


def test_markers_are_seen_though_other_special_tokens_are_skipped(trusting):
    mistral = template_with("[TOOL_CALLS]")
    text = 'So<|turn|>.[TOOL_CALLS]paint[ARGS]{"wall": "ea<|end|>st"}'
    message = create(trusting, text, mistral, tools=TOOLS).choices[0].message
    (call,) = message.tool_calls
    assert (message.content, call.function.arguments) == ("So.", '{"wall": "east"}')
    assert re.fullmatch("[0-9A-Za-z]{9}", call.id)
    kept = turn_of(trusting, text, mistral | {"skip_special_tokens": False}, tools=TOOLS)
    assert kept["content"] == "So<|turn|>."


def test_numbered_ids_go_on_from_the_conversation(trusting):
    signs = "<|tool_calls_section_begin|>"
    earlier = {"role": "assistant", "tool_calls": [{"id": "a"} | BELL] * 2}
    messages = [earlier, *user(FORMATS[signs])]
    reply = create(trusting, "", template_with(signs), messages=messages, tools=TOOLS)
    assert reply.choices[0].message.tool_calls[0].id == "functions.paint:2"


def test_reasoning_is_set_apart_and_counted(thinker):
    text = "<think>Cold.</think>Yes."
    turn = turn_of(thinker, text)
    assert (turn["reasoning"], turn["content"]) == ("Cold.", "Yes.")
    count = ok(thinker.post("/tokenize", prompt="Cold."))["count"]
    assert create(thinker, text).usage.completion_tokens_details.reasoning_tokens == count
    hidden = turn_of(thinker, text, {"include_reasoning": False})
    assert (hidden["reasoning"], hidden["content"]) == ("", "Yes.")
    unclosed = create(thinker, "Cold, or").choices[0].message
    assert (unclosed.reasoning, unclosed.content) == ("Cold, or", None)
    turn = turn_of(thinker, "Hm." + hermes("paint", EAST), tools=TOOLS)
    assert (turn["reasoning"], calls_of(turn)) == ("Hm.", [("paint", EAST)])


@pytest.mark.parametrize(
    "off", [{"chat_template_kwargs": {"enable_thinking": False}}, {"reasoning_effort": "none"}]
)
def test_with_thinking_off_the_answer_is_content(thinker, off):
    turn = turn_of(thinker, "Is ice cold?", off)
    assert (turn["reasoning"], turn["content"]) == ("", "Is ice cold?")
    turn = turn_of(thinker, '{"tide": "fizz"}', off, response_format=TIDE)
    assert (turn["reasoning"], turn["content"][:15]) == ("", '{"tide": "flood')


def test_constraints_wait_for_the_reasoning_to_end(thinker):
    text = "Hm.</think>" + hermes("paint", EAST)
    turn = turn_of(thinker, text, tools=TOOLS, tool_choice="required")
    assert (turn["reasoning"], calls_of(turn)) == ("Hm.", [("paint", EAST)])
    turn = turn_of(thinker, 'Hm.</think>{"tide": "ebb"}', response_format=TIDE)
    assert (turn["reasoning"], turn["content"]) == ("Hm.", '{"tide": "ebb"}')


def test_a_budget_ends_the_reasoning(thinker):
    reply = create(thinker, "0123456789", {"thinking_token_budget": 3})
    message = reply.choices[0].message
    assert (message.reasoning, message.content) == ("012", "456789")
    assert reply.usage.completion_tokens_details.reasoning_tokens == 3


def test_a_budget_is_over_once_a_call_ends_the_reasoning(thinker):
    arguments = {"wall": "the one that faces the sea, " * 4}
    text = "Hm." + hermes("paint", arguments)
    turn = turn_of(thinker, text, {"thinking_token_budget": 24}, tools=TOOLS)
    assert (turn["reasoning"], calls_of(turn)) == ("Hm.", [("paint", arguments)])


GRANITE = "Here is my thought process:"
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>"


def test_a_budget_holds_after_any_start_marker(trusting):
    extra = template_with(GRANITE) | {"thinking_token_budget": 3}
    assert turn_of(trusting, "Here's my thought process:0123456789", extra)["reasoning"] == "012"


@pytest.mark.parametrize(
    "signs, text",
    [
        (GRANITE, GRANITE + "Hm.Here's my response:"),
        ("<|channel|><|message|>", ANALYSIS + "final <|constrain|>json<|message|>"),
        ("<|channel|><|message|>", ANALYSIS + "commentary<|message|>"),
    ],
)
def test_a_format_holds_however_the_reasoning_ends(trusting, signs, text):
    extra = template_with(signs) | {"structured_outputs": {"choice": ["ebb"]}}
    turn = turn_of(trusting, text + "Just words.", extra)
    assert (turn["reasoning"], turn["content"], turn["finish"]) == ("Hm.", "ebb", "stop")


@pytest.mark.parametrize(
    "fields", [{"tools": TOOLS, "tool_choice": "required"}, {"tools": [STRICT_PAINT]}]
)
def test_under_a_grammar_only_the_end_marker_ends_reasoning(thinker, fields):
    call = hermes("paint", EAST)
    for text in ["Hm.", "Hm." + call]:
        turn = turn_of(thinker, text, max_tokens=150, **fields)
        assert turn["finish"] == "length" and "<tool_call>" not in turn["reasoning"]
    assert calls_of(turn_of(thinker, f"Hm.{call}</think>{call}", **fields)) == [("paint", EAST)]


def test_the_only_call_is_the_first_sound_one(caller):
    broken = '<tool_call>{"name": "paint", "arguments": {"wall": "west" oops}}</tool_call>'
    turn = turn_of(caller, broken + hermes("paint", EAST), tools=TOOLS, parallel_tool_calls=False)
    assert (calls_of(turn), turn["finish"]) == ([("paint", EAST)], "tool_calls")


@pytest.mark.parametrize(
    "signs, name",
    [("<|tool_calls_section_begin|>", "fs:read"), ("<|channel|><|message|>", "get weather")],
)
def test_a_name_that_the_format_would_cut_is_refused(trusting, caller, signs, name):
    tools = [BELL, {"type": "function", "function": {"name": name}}]
    response = trusting.post(CHAT, messages=user("a"), tools=tools, **template_with(signs))
    assert "ends a name" in refused(response, "tools[1].function.name")
    assert calls_of(turn_of(caller, hermes(name, {}), tools=tools)) == [(name, {})]


def test_the_prompt_says_whether_reasoning_is_open(trusting):
    inferred = template_with("</think>")
    assert turn_of(trusting, "Yes.", inferred)["content"] == "Yes."
    assert turn_of(trusting, "<think>Hm.</think>Yes.", inferred)["reasoning"] == "Hm."
    assert turn_of(trusting, "Hm.</think>Yes.<think>\n", inferred)["reasoning"] == "Hm."


def test_a_bad_tool_is_refused_by_its_path(caller, parrot):
    def refusal(param, server=caller, **fields):
        return refused(server.post(CHAT, messages=user("a"), **fields), param)

    for key, value in [("name", 7), ("name", 'a"b'), ("parameters", []), ("strict", "yes")]:
        bad = {"function": PAINT["function"] | {key: value}}
        refusal(f"tools[1].function.{key}", tools=[BELL, bad])
    refusal("tools[0].type", tools=[{"type": "web_search"}])
    refusal("tool_choice", tools=[BELL], tool_choice=NAMED)
    refusal("tool_choice", tool_choice="required")
    refusal("tool_choice", tools=TOOLS, tool_choice={"type": "function"})
    assert "--tool-call-parser" in refusal("tool_choice", parrot, tools=TOOLS)
    assert "--trust-request-chat-template" in refusal("chat_template", chat_template=VERBATIM)


def test_the_parsers_are_logged_or_refused_at_start(build_dir, marked_folder):
    template = template_with("<tool_call></think>")["chat_template"]
    with run_parrot(build_dir, marked_folder, "--chat-template", template) as server:
        assert "tool call parser hermes" in server.log() and "parser qwen3" in server.log()
    command = [build_dir / "quire", "serve", marked_folder, "--host", "127.0.0.1", "--port", "0"]
    result = subprocess.run([*command, "--tool-call-parser", "owl"], capture_output=True, text=True)
    assert result.returncode != 0 and "'owl'" in result.stderr and "hermes" in result.stderr


SHOW = "{{ m.role[0] }}:{{ m.content }} "
REFUSE = "{{ raise_exception('late') if m.role == 'system' and loop.index0 %s }}"


@pytest.mark.parametrize(
    "loop, expected",
    [
        ("{% for m in messages %}", "s:A u:B s:C u:D "),
        ("{% for m in messages if m.role != 'system' or m == messages[0] %}", "s:A\n\nC u:B u:D "),
        ("{% for m in messages %}" + REFUSE % "> 0", "s:A\n\nC u:B u:D "),
        ("{% for m in messages %}" + REFUSE % "== 2", "s:A\n\nC u:B u:D "),
    ],
)
def test_a_late_system_message_keeps_its_place_if_it_can(trusting, loop, expected):
    roles = ["system", "user"] * 2
    messages = [{"role": role, "content": text} for role, text in zip(roles, "ABCD", strict=True)]
    fields = {"messages": messages, "chat_template": loop + SHOW + "{% endfor %}"}
    reply = ok(trusting.post(CHAT, return_token_ids=True, **fields))
    assert reply["choices"][0]["message"]["content"] == expected
    assert ok(trusting.post("/tokenize", **fields))["tokens"] == reply["prompt_token_ids"]


@pytest.mark.parametrize("printed", ["arguments | tojson", "arguments + ''"])
def test_earlier_arguments_reach_the_template_as_it_needs_them(trusting, printed):
    call = {"id": "a", "type": "function", "function": {"name": "paint", "arguments": JSON}}
    messages = [*user("a"), {"role": "assistant", "tool_calls": [call]}]
    template = "{{ messages[1].tool_calls[0].function." + printed + " }}"
    assert turn_of(trusting, "", {"chat_template": template}, messages=messages)["content"] == JSON


def test_echo_repeats_a_message_that_is_continued(parrot):
    begun = [{"role": "assistant", "content": "Ebb"}]
    fields = {"messages": begun, "continue_final_message": True, "echo": True}
    assert ok(parrot.post(CHAT, **fields))["choices"][0]["message"]["content"] == "EbbEbb"
    events = chunks(parrot.post(CHAT, stream=True, **fields))
    assert "".join(event["choices"][0]["delta"]["content"] for event in events) == "EbbEbb"
    assert turn_of(parrot, "Ebb", {"echo": True})["content"] == "Ebb"


@pytest.mark.parametrize("signs", ["", *FORMATS])
def test_a_model_of_random_weights_can_only_make_sound_calls(babbler, signs):
    for seed in range(3):
        fields = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
        reply = create(babbler, "Paint.", template_with(signs), temperature=1, seed=seed, **fields)
        (call,) = reply.choices[0].message.tool_calls
        assert (reply.choices[0].finish_reason, reply.choices[0].message.content) == (
            "tool_calls",
            "",
        )
        schema = PAINT_SCHEMA if call.function.name == "paint" else {"const": {}}
        jsonschema.validate(json.loads(call.function.arguments), schema)


@pytest.mark.parametrize("choice", [NAMED, "required"])
def test_a_real_model_with_no_parser_makes_a_round_trip(real, choice):
    messages = user("Paint the east wall with two coats.")
    fields = {"tools": [PAINT], "max_tokens": 60, "parallel_tool_calls": False}
    message = create(real, "", messages=messages, tool_choice=choice, **fields).choices[0].message
    (call,) = message.tool_calls
    arguments = json.loads(call.function.arguments)
    assert call.function.name == "paint" and list(arguments) == ["wall", "coats"]
    assert arguments["wall"] in WALLS["enum"] and 1 <= arguments["coats"] <= 3

    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "It is now green."}]
    messages += user("What colour is the wall now?")
    fields["max_tokens"] = 16
    reply = create(real, "", messages=messages, tool_choice="none", **fields)
    assert "green" in reply.choices[0].message.content
