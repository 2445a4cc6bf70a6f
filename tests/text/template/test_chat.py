"""Whole conversations, against transformers."""

from pathlib import Path

import pytest
from text.template.conversations import ANSWER, CONVERSATIONS, ENDINGS, USER, message, parts
from text.template.rendering import assert_same, assert_same_or_both_fail
from transformers import AutoTokenizer

STYLES = {file.stem: file.read_text() for file in (Path(__file__).parent / "styles").iterdir()}
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
EVERY_PART = "{% for part in m.content %}{{ part.text }}{% endfor %}"
EITHER = "{% if m.content is string %}{{ m.content }}{% else %}" + EVERY_PART + "{% endif %}"


def for_each_message(body):
    return "{% for m in messages %}" + body + ";{% endfor %}"


@pytest.mark.parametrize("style", sorted(STYLES))
@pytest.mark.parametrize("ending", ENDINGS)
def test_family_styles(probe, style, ending):
    rendered = [
        assert_same_or_both_fail(probe, STYLES[style], **conversation, **ending, **TOKENS)
        for conversation in CONVERSATIONS
    ]
    assert sum(rendered) >= 14


@pytest.mark.parametrize("ending", ENDINGS)
def test_real_model(probe, real_model, ending):
    tokenizer = AutoTokenizer.from_pretrained(real_model)
    for conversation in CONVERSATIONS:
        variables = {**conversation, **ending}
        messages = variables.pop("messages")
        if all(isinstance(each["content"], str) for each in messages):
            expected = tokenizer.apply_chat_template(messages, tokenize=False, **variables)
            assert (
                probe.render(folder=real_model, messages=messages, **variables)["text"] == expected
            )


def test_python_string_methods(probe):
    source = for_each_message("{{ m.role.title() }}={{ m.content.strip().split('#')[-1] }}")
    assert probe.render(source, messages=[message("user", " x#y ")])["text"] == "User=y;"


def test_a_refusal_is_in_the_templates_own_words(probe):
    source = for_each_message("{{ raise_exception('no system turn here') if m.role == 'system' }}")
    assert probe.render(source, messages=[message("system", "")])["error"] == "no system turn here"
    assert probe.render(source, messages=[USER])["text"] == ";"


def test_tojson_keeps_order_and_escapes_no_html(probe):
    answer = probe.render("{{ tools | tojson }}", tools=[{"z": "<é&>", "a": 1}])
    assert answer["text"] == '[{"z": "<é&>", "a": 1}]'


def test_messages_lose_null_fields_and_gain_names_for_reasoning(probe):
    messages = [message("assistant", None, reasoning="a"), message("user", "", thinking=None)]
    assert_same(probe, "{{ messages }}", messages=messages)


@pytest.mark.parametrize(
    ("body", "content", "expected"),
    [
        ("{{ m.content }}", "It is ", "a;It is "),
        ("{{ m.content | trim }}", " It is ", "a;It is"),
        ("{{ m.content }}", "", "a;"),
        (EITHER, [*parts("b", "c"), {"type": "image"}], "a;bc"),
        ("{{ m.content | upper }}", "b", None),
        ("{{ m.content }}", None, None),
        (EITHER, [{"type": "image"}], None),
    ],
)
def test_continuing_the_final_message(probe, body, content, expected):
    source = for_each_message(body)
    request = {
        "messages": [message("user", "a"), message("assistant", content)],
        "continue_final_message": True,
    }
    assert probe.render(source, **request).get("text") == expected
    assert_same_or_both_fail(probe, source, **request)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (for_each_message("{{ m.content }}"), False),
        (for_each_message("{{ 'a' + m.content }}"), False),
        (for_each_message(EVERY_PART), True),
        (for_each_message("{{ m.content[0].text }}"), True),
        (for_each_message(EITHER), True),
        (for_each_message("{{ raise_exception('no') if m.role == 'tool' }}" + EITHER), True),
        (STYLES["gemma"], True),
        (STYLES["qwen3"], False),
        # These loop over parts, but would give a wrong prompt for some of them.
        (
            "{{ messages[0].content if messages[0].role == 'system' }}" + for_each_message(EITHER),
            False,
        ),
        (for_each_message(EITHER + "{{ '!' if m.content }}"), False),
        (for_each_message("{{ needed + m.content if m.role == 'tool' }}" + EITHER), False),
        (for_each_message("{{ m.content if m.content is string else m.content[0].text }}"), False),
    ],
)
def test_takes_content_parts(probe, source, expected):
    assert probe.render(source)["takes_content_parts"] == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [("{{ 'developer' }}", True), ('{{ "developer" }}', True), ("Ask the developer.", False)],
)
def test_mentions_role(probe, source, expected):
    assert probe.render(source)["mentions_developer"] == expected


@pytest.mark.parametrize("style", sorted(STYLES))
def test_thousands_of_messages(probe, style):
    assert_same(probe, STYLES[style], messages=[USER, ANSWER] * 2500, **TOKENS)


def test_accumulating_takes_linear_time(probe):
    """Copying at each step would take far more work than a rendering is allowed."""
    source = (
        "{% set ns = namespace(text='', seen=[]) %}{% for m in messages %}"
        "{% set ns.text = ns.text + m.content ~ messages[loop.index:] | length % 2 %}"
        "{% set ns.seen = ns.seen + [m] %}{% endfor %}"
        "{{ ns.text | length }} {{ ns.seen == messages }}"
    )
    answer = probe.render(source, messages=[message("user", "x" * 99)] * 40_000)
    assert answer["text"] == "4000000 True"
