"""Structured output as a user meets it: real text, the official client, and forced answers."""

import concurrent.futures
import datetime
import enum
import json
import re
import time
import uuid
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from server.helpers import CHAT, COMPLETIONS, assert_alive, chunks, complete, ok, refused, user

EOS, TURN = 1, 2

TIDE = {
    "type": "object",
    "$defs": {"T": {"enum": ["ebb", "flood"]}},
    "properties": {
        "tide": {"$ref": "#/$defs/T"},
        "m": {"type": "integer", "minimum": 2, "maximum": 9},
    },
    "required": ["tide", "m"],
    "additionalProperties": False,
}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


def force(text):
    return {"structured_outputs": {"choice": [text]}, "max_tokens": 100}


def says(parrot, text, **fields):
    """Whether the constraints let the parrot repeat `text` and stop."""
    choice = complete(parrot, text, max_tokens=len(text) + 8, **fields)
    return (choice["text"], choice["finish_reason"]) == (text, "stop")


def test_enum_behind_a_reference(real):
    fields = {"n": 20, "seed": 0, "temperature": 1, "max_tokens": 100}
    reply = ok(
        real.post(CHAT, messages=user("Tide?"), response_format=schema_format(TIDE), **fields)
    )
    for choice in reply["choices"]:
        assert choice["finish_reason"] == "stop"
        value = json.loads(choice["message"]["content"])
        jsonschema.validate(value, TIDE)
        assert list(value) == ["tide", "m"]


def test_classes_in_a_pattern(real):
    def ask(pattern):
        schema = schema_format({"type": "string", "pattern": pattern})
        return real.post(CHAT, messages=user("A code?"), response_format=schema, seed=1)

    content = ok(ask(r"^\w{2}-\d{3}$"))["choices"][0]["message"]["content"]
    assert re.fullmatch(r"\w{2}-\d{3}", json.loads(content))
    assert "pattern" in refused(ask("(ab"), "response_format")
    assert_alive(real)


class Sky(enum.Enum):
    CLEAR = "clear"
    RAIN = "rain"


class Heron(pydantic.BaseModel):
    kind: Literal["heron"]
    count: Annotated[int, pydantic.Field(gt=0, le=12)]


class Seal(pydantic.BaseModel):
    kind: Literal["seal"]
    name: Annotated[str, pydantic.Field(max_length=8)] | None


class Entry(pydantic.BaseModel):
    day: datetime.date
    sky: Annotated[Sky, pydantic.Field(description="At noon")]
    seen: Annotated[Heron | Seal, pydantic.Field(discriminator="kind")]
    depths: Annotated[list[Literal[1, 2, 3]], pydantic.Field(min_length=1, max_length=2)]


def test_the_official_client_parses_a_pydantic_model(real):
    reply = real.client.chat.completions.parse(
        model="real", messages=user("Write a log entry."), response_format=Entry, temperature=0
    )
    assert isinstance(reply.choices[0].message.parsed, Entry)


def test_pydantic_types_parse_whatever_is_drawn(tiny):
    class Record(pydantic.BaseModel):
        at: datetime.datetime
        id: pydantic.UUID4
        other: uuid.UUID
        pair: tuple[bool, Sky]
        share: Annotated[float, pydantic.Field(gt=0, lt=1)]
        tally: Annotated[dict[Sky, bool], pydantic.Field(max_length=2)]

    schema = {"json": Record.model_json_schema(), "disable_any_whitespace": True}
    fields = {"n": 8, "seed": 0, "max_tokens": 400, "structured_outputs": schema}
    for choice in ok(tiny.post(COMPLETIONS, prompt="Rain", **fields))["choices"]:
        Record.model_validate_json(choice["text"])


@pytest.fixture(scope="module")
def byte_fallback(start, tiny_folder, tmp_path_factory):
    """A server whose tokenizer has Llama 2's form, with a space before every text."""
    from tokenizers import Tokenizer, decoders, models, normalizers

    folder = tmp_path_factory.mktemp("fallback")
    specials = ["<s>", "</s>", "<unk>"]
    pieces = [*specials, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "n", "o", "▁n", "▁no"]
    vocabulary = {piece: id for id, piece in enumerate(pieces)}
    merges = [("▁", "n"), ("▁n", "o")]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(specials)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    for name in ["config.json", "tokenizer_config.json"]:
        (folder / name).write_text((tiny_folder / name).read_text())
    with start(folder=folder) as server:
        yield server


@pytest.fixture(params=["tiny", "byte_fallback"])
def either(request):
    return request.getfixturevalue(request.param)


def whole_and_streamed(server, **fields):
    choice = ok(server.post(CHAT, messages=user("Hi"), **fields))["choices"][0]
    events = chunks(server.post(CHAT, messages=user("Hi"), stream=True, **fields))
    deltas = [event["choices"][0]["delta"].get("content") or "" for event in events]
    assert "".join(deltas) == choice["message"]["content"]
    return choice


@pytest.mark.parametrize("text", ["ᚠ𓅓🪿é", "no", " no", 'a"\\\n\0b', "<s></s>"])
def test_forced_text_comes_out_exactly(either, text):
    choice = whole_and_streamed(either, **force(text))
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, "stop")


def test_logprob_bytes_join_to_the_content(either):
    choice = whole_and_streamed(either, logprobs=True, **force("𓅓"))
    entries = [entry for entry in choice["logprobs"]["content"] if entry["token"] != "</s>"]
    assert len(entries) == 4
    assert b"".join(bytes(entry["bytes"]) for entry in entries) == "𓅓".encode()


@pytest.mark.parametrize(("keep", "text"), [(False, "north so"), (True, "north south ea")])
def test_a_stop_string_cuts_forced_text(tiny, keep, text):
    fields = {"stop": ["uth ea"], "include_stop_str_in_output": keep}
    choice = whole_and_streamed(tiny, **force("north south east west"), **fields)
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, "stop")


TAG = {"structures": [{"begin": "<f>", "schema": TIDE, "end": "</f>"}], "triggers": ["<f"]}
GOOD, BAD = '{"tide": "ebb", "m": 2}', '{"tide": "ebb", "m": 1}'
OPEN_WITH_ACCENT = {"properties": {"é": {"type": "integer"}}, "additionalProperties": True}
EBNF = 'root ::= "n=" digit+\ndigit ::= [0-9]'
LARK = '?sum: NUMBER ("+" NUMBER)*\nNUMBER: /[0-9]+/'
TAG_FORMAT = {
    "type": "structural_tag",
    "format": {
        "type": "tag",
        "begin": "<",
        "content": {"type": "regex", "pattern": r"\d"},
        "end": ">",
    },
}


@pytest.mark.parametrize(
    ("fields", "good", "bad"),
    [
        ({"response_format": {"type": "json_object"}}, '{"a": [1, {"b": null}]}', "[1]"),
        ({"response_format": schema_format(TIDE)}, GOOD, '{"m": 2, "tide": "ebb"}'),
        (
            {"response_format": {"type": "structural_tag"} | TAG},
            f"a<f>{GOOD}</f>b",
            f"<f>{BAD}</f>",
        ),
        ({"response_format": TAG_FORMAT}, "<1>", "<a>"),
        ({"structured_outputs": {"json": json.dumps(TIDE)}}, GOOD, BAD),
        ({"structured_outputs": {"json_object": True}}, "{ }", "{" + " " * 33 + "}"),
        ({"structured_outputs": {"regex": r"^a+\.$"}}, "aa.", "aa"),
        ({"structured_outputs": {"choice": ["a", "ab"]}}, "ab", "b"),
        ({"structured_outputs": {"grammar": EBNF}}, "n=12", "n="),
        ({"structured_outputs": {"grammar": LARK}}, "1+23", "1+"),
        ({"structured_outputs": {"structural_tag": json.dumps(TAG_FORMAT)}}, "<1>", "<12>"),
        ({"structured_outputs": {"json": TIDE, "disable_any_whitespace": True}}, GOOD, " " + GOOD),
        ({"structured_outputs": {"json": {}, "whitespace_pattern": ""}}, "[1,2]", "[1, 2]"),
        ({"guided_json": {}, "guided_whitespace_pattern": " ?"}, "[1, 2]", "[1,  2]"),
        ({"guided_json": {"minLength": 1}}, r'"a\n\"b"', '""'),
        ({"guided_json": {"maxLength": 3}}, '"aé"', '"a\t"'),
        ({"guided_json": {"const": "a/b"}}, '"a/b"', '"a"'),
        ({"guided_json": {"format": "date"}}, '"2024-02-29"', '"2023-02-29"'),
        ({"guided_json": {"format": "ipv6"}}, '"fe80::1:a"', '"::01.2.3.4"'),
        ({"guided_json": OPEN_WITH_ACCENT}, '{"é": 1}', '{"é": 1, "é": "x"}'),
        ({"guided_json": TIDE, "guided_decoding_backend": "outlines"}, GOOD, BAD),
        ({"guided_regex": "a|b"}, "b", "ab"),
        ({"guided_choice": ["a"]}, "a", "aa"),
        ({"guided_grammar": EBNF}, "n=1", "n=a"),
        ({"structural_tag": json.dumps(TAG)}, "free", "<fx"),
    ],
)
def test_each_spelling_allows_its_language_only(parrot, fields, good, bad):
    assert says(parrot, good, **fields)
    assert not says(parrot, bad, **fields)


def test_additional_properties_can_be_disabled(parrot):
    schema = {"json": {"properties": {"a": {}}, "additionalProperties": True}}
    assert says(parrot, '{"b": 1}', structured_outputs=schema)
    closed = schema | {"disable_additional_properties": True}
    assert not says(parrot, '{"b": 1}', structured_outputs=closed)


def test_special_tokens_come_only_where_a_tag_spells_them(parrot):
    def ids(prompt, **structure):
        fields = {"structured_outputs": structure, "return_token_ids": True, "max_tokens": 9}
        return complete(parrot, prompt, **fields)["token_ids"]

    def tag(begin):
        format = {"type": "tag", "begin": begin, "content": {"type": "any_text"}, "end": "."}
        return {"type": "structural_tag", "format": format}

    assert ids("<|turn|>a.", structural_tag=tag("<|turn|>"))[0] == TURN
    assert ids("<|turn|>a.", structural_tag=tag({"type": "token", "token": TURN}))[0] == TURN
    assert 0 not in ids("<|turn|><s>.", structural_tag=tag("<|turn|>"))
    assert TURN not in ids('"<|turn|>"', json={"type": "string"})
    assert TURN not in ids("<|turn|>", regex=r".*|<\|turn\|>")
    padding = 301
    assert padding not in ids([padding], regex=".*")


def test_ignore_eos_pads_a_finished_structure(tiny):
    choice = complete(tiny, "Rain", ignore_eos=True, return_token_ids=True, **force("ebb"))
    assert (choice["text"], choice["finish_reason"]) == ("ebb", "length")
    assert choice["token_ids"][3:] == [EOS] * 97


def test_min_tokens_holds_as_far_as_the_structure_allows(parrot):
    assert complete(parrot, "7", guided_regex="7+", min_tokens=4)["text"] == "77777"
    assert says(parrot, "7", guided_regex="7", min_tokens=4)


def test_a_stop_token_waits_for_the_structure(parrot):
    (seven,) = ok(parrot.post("/tokenize", prompt="7"))["tokens"]
    choice = complete(parrot, "787", guided_regex="[78]{2}", stop_token_ids=[seven])
    assert (choice["text"], choice["stop_reason"]) == ("88", seven)
    choice = complete(parrot, "878", guided_regex="878", stop_token_ids=[seven])
    assert (choice["text"], choice["stop_reason"]) == ("8", seven)


def test_bad_words_ban_only_their_last_token(parrot):
    assert says(parrot, "17 27 3", bad_words=["173", "37"])
    for text in ["173", "5 173", "37"]:
        choice = complete(parrot, text, bad_words=["173", " 37"], max_tokens=len(text))
        assert choice["text"].startswith(text[:-1]) and choice["text"] != text


def test_all_constraints_hold_together(tiny):
    allowed = [EOS, *ok(tiny.post("/tokenize", prompt="123"))["tokens"]]
    fields = {"guided_regex": r"\d{12}", "allowed_token_ids": allowed, "bad_words": ["11", "3"]}
    reply = ok(tiny.post(COMPLETIONS, prompt="Rain", n=8, seed=0, **fields))
    for choice in reply["choices"]:
        assert re.fullmatch("[12]{12}", choice["text"]) and "11" not in choice["text"]


@pytest.mark.parametrize(
    ("fields", "param", "words"),
    [
        ({"guided_regex": "a", "guided_choice": ["a"]}, "guided_choice", "both"),
        ({"structured_outputs": {"regex": "a", "json": {}}}, "structured_outputs.regex", "both"),
        ({"structured_outputs": {"regexp": "a"}}, "structured_outputs", "one of"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs.choice", "not empty"),
        ({"response_format": {"type": "json_schema"}}, "response_format.json_schema", "required"),
        ({"response_format": {"type": "yaml"}}, "response_format.type", "json_object"),
        ({"response_format": {"type": "structural_tag"}}, "response_format", "format"),
        ({"guided_json": "{"}, "guided_json", ""),
        ({"guided_json": {}, "guided_whitespace_pattern": " +"}, "guided_json", "empty string"),
        ({"guided_json": {"enum": [[2**63]]}}, "guided_json", "beyond"),
        ({"guided_json": {"const": 10**20 + 1}}, "guided_json", "beyond"),
        ({"guided_regex": "(?=a)a"}, "guided_regex", "lookaround"),
        ({"guided_regex": r"(a)\1"}, "guided_regex", r"\1"),
        ({"guided_regex": "a^b"}, "guided_regex", "anchor"),
        ({"guided_regex": "a{99999999999}"}, "guided_regex", "count"),
        ({"guided_regex": "((a{999}){999}){999}"}, "guided_regex", "repeats"),
        ({"guided_regex": "(" * 9999}, "guided_regex", "nested"),
        ({"guided_grammar": "root ::= missing"}, "guided_grammar", "missing"),
        ({"guided_grammar": "root ::= root"}, "guided_grammar", "no text"),
        ({"guided_grammar": "root ::= " + "(" * 99999}, "guided_grammar", ""),
        ({"guided_grammar": "start: ("}, "guided_grammar", ""),
        ({"guided_grammar": "start: %json {}"}, "guided_grammar", "%json"),
        ({"guided_grammar": "start: <[0-999999]>"}, "guided_grammar", "token ids"),
        ({"guided_grammar": 'start[lazy]: "a"'}, "guided_grammar", "attributes"),
        ({"guided_grammar": "\n" * 5001}, "guided_grammar", "lines"),
        ({"guided_grammar": "a" * 2**21}, "guided_grammar", "limit"),
        ({"allowed_token_ids": []}, "allowed_token_ids", "not empty"),
        ({"allowed_token_ids": [523]}, "allowed_token_ids", "vocabulary"),
        ({"allowed_token_ids": [EOS], "min_tokens": 1}, "allowed_token_ids", "begin"),
        ({"allowed_token_ids": [EOS], "guided_regex": "a"}, "allowed_token_ids", "begin"),
        ({"allowed_token_ids": [50], "guided_regex": ".*"}, "allowed_token_ids", "EOS"),
        ({"bad_words": ["7"], "guided_regex": "7"}, "bad_words", "begin"),
        ({"bad_words": [" "]}, "bad_words", "blank"),
        ({"best_of": 2}, "best_of", "above n"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tiny, fields, param, words):
    message = refused(tiny.post(COMPLETIONS, prompt="Rain", **fields), param)
    assert words in message and ".cc" not in message
    assert_alive(tiny)


def test_a_long_list_of_choices_keeps_each_of_them(parrot):
    choices = [f"{'éè'[i % 2]}{i}" for i in range(9000)] + ["é"]
    assert all(says(parrot, text, guided_choice=choices) for text in ["é", "é8", "è8999"])
    assert not says(parrot, "é1", guided_choice=choices)


def test_a_grammar_that_takes_too_long_is_refused(tiny):
    grammar = "root ::= " + " ".join(f'"a{i}"{{1,128}}' for i in range(40000))
    response = tiny.post(COMPLETIONS, prompt="Rain", guided_grammar=grammar)
    assert "too complex" in refused(response, "guided_grammar")
    assert_alive(tiny)


def test_a_slow_compilation_delays_no_other_request(parrot):
    choices = [uuid.UUID(int=7**40 * i % 2**128).hex for i in range(10000)]

    def timed(**fields):
        start = time.monotonic()
        complete(parrot, choices[0], max_tokens=2, **fields)
        return time.monotonic() - start

    timed(guided_regex=".*")
    with concurrent.futures.ThreadPoolExecutor() as pool:
        slow = pool.submit(timed, guided_choice=choices)
        others = []
        while not slow.done():
            others += [timed(), timed(guided_regex=".*")]
    assert len(others) > 4 and max(others) < slow.result() / 2
    assert timed(guided_choice=choices) < slow.result() / 2


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s+(\d+)", status)[1])


def test_a_grammar_of_many_rules_takes_little_memory(start):
    def chain(letter):
        rules = (f'r{i} ::= "{letter}" r{i + 1} | "." r{i + 1} | r{i + 1}' for i in range(4900))
        return {"type": "grammar", "grammar": "\n".join(["root ::= r0", *rules, 'r4900 ::= "."'])}

    format = {"type": "or", "elements": [chain(letter) for letter in "abcd"]}
    with start() as server:
        before = peak_memory(server)
        tag = {"type": "structural_tag", "format": format}
        response = server.post(COMPLETIONS, prompt="Rain", max_tokens=1, response_format=tag)
        assert response.status_code == 200 or "too complex" in response.text
        assert peak_memory(server) - before < 2**30
