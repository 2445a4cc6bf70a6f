"""Faults name their cause and their line, and no template crashes or hangs the process."""

import pytest
from text.template.rendering import reference


def repeatedly(first, step, times=100_000):
    return (
        f"{{% set ns = namespace(x={first}) %}}{{% for _ in range({times}) %}}"
        f"{{% set ns.x = {step} %}}{{% endfor %}}"
    )


def assert_fails_on_line_two(probe, source, words):
    error = probe.render("first\n" + source).get("error", "")
    assert "line 2: " in error and words in error, error


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{% if 1 %}", "expected 'endif', but the template ends"),
        ("{% for a in [] %}{% endif %}", "unexpected tag 'endif'"),
        ("{% do 1 %}", "unexpected tag 'do'"),
        ("{{ 1 + }}", "expected an expression, found '}}'"),
        ("{{ (1 }}", "expected ')'"),
        ("{{ 01 }}", "expected '}}'"),
        ("{{ 'a }}", "no closing quote"),
        ("{{ '\\x1' }}", "too few digits"),
        ("{{ a ? b }}", "unexpected character '?'"),
        ("{# a", "no closing #}"),
        ("{% raw %}a", "no 'endraw'"),
        ("{% break %}", "outside a loop"),
        ("{% for a in [] %}{% set loop = 1 %}{% endfor %}", "'loop' cannot be assigned"),
        ("{% for a in [] %}{{ a | nothing }}{% endfor %}", "no filter named 'nothing'"),
        ("{% if 1 %}{{ 1 is nothing }}{% endif %}", "no test named 'nothing'"),
        ("{{ missing.a }}", "'missing' is undefined"),
        ("{{ 'a' + messages[0].name }}", "'dict object' has no attribute 'name'"),
        ("{{ 'a' + 1 }}", "str + int"),
        ("{{ messages.append(1) }}", "'append'"),
        ("{{ ''.__class__.__mro__ }}", "'__class__'"),
        ("{{ 1 // 0 }}", "division by zero"),
        ("{{ messages | select | length }}", "generator has no length"),
        ("{{ missing | tojson }}", "'missing' is undefined"),
        ("{{ 1 | tojson(width=2) }}", "unexpected argument 'width'"),
        ("{% for a in tools %}{% endfor %}", "None is not iterable"),
        ("{% set a, b = [1] %}", "expected 2 values"),
        ("{% set messages.a = 1 %}", "expected a namespace"),
        ("{{ namespace(_a=1) }}", "underscore"),
        ("{% macro m() %}{% endmacro %}{{ m(1) }}", "'m' takes at most 0 arguments"),
        ("{{ range(100001) }}", "more than 100000 items"),
        ("{% include 'other' %}", "the tag 'include' is not supported"),
    ],
)
def test_what_transformers_refuses(probe, source, words):
    assert reference(source) is None
    assert_fails_on_line_two(probe, source, words)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("{% block a %}{% endblock %}", "the tag 'block'"),
        ("{{ 'a' | wordwrap }}", "the filter 'wordwrap'"),
        ("{{ [1] | random }}", "the filter 'random'"),
        ("{{ 'a'.encode() }}", "str.encode"),
        ("{{ 2 ** 64 }}", "an integer beyond 64 bits"),
        ("{{ messages[0].items }}", "printing a function"),
        ("{{ messages | select }}", "printing a generator"),
    ],
)
def test_what_is_not_built_is_refused_by_name(probe, source, name):
    assert reference(source) is not None
    assert_fails_on_line_two(probe, source, name + " is not supported")


LIMITS = {
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "too deep"),
    "recursive loop": ("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "too deep"),
    "brackets": ("{{ " + "(" * 50_000, "too deep"),
    "signs": ("{{ " + "-" * 50_000 + "1 }}", "too deep"),
    "long sum": ("{{ 1" + " + 1" * 50_000 + " }}", "too deep"),
    "blocks": ("{% if 1 %}" * 50_000, "too deep"),
    "nested lists": (repeatedly("[]", "[ns.x]"), "levels deep"),
    "nested generators": (repeatedly("[]", "ns.x | select"), "levels deep"),
    "cycle": (repeatedly("0", "ns", 1) + "{{ ns }}", "too deep"),
    "doubled string": (repeatedly("'a'", "ns.x ~ ns.x"), "a string is longer"),
    "doubled list": (repeatedly("[1]", "ns.x + ns.x"), "a list has more"),
    "repeated string": ("{{ 'ab' * 2 ** 63 }}", "a string is longer"),
    "wide field": ("{{ '%999999999999999999999s' % 1 }}", "a string is longer"),
    "memory": (repeatedly("[]", "ns.x + ['a' * 50000000]"), "too much memory"),
    "work": (repeatedly("'a' * 9999999", "ns.x if 'b' not in ns.x"), "too many steps"),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits(probe, name):
    assert_fails_on_line_two(probe, *LIMITS[name])


def test_a_long_chain_of_namespaces_is_freed_without_recursion(probe):
    assert probe.render(repeatedly("0", "namespace(next=ns.x)") + "done")["text"] == "done"


@pytest.mark.parametrize(
    ("request_fields", "words"),
    [
        ({"messages": []}, "at least one message"),
        ({"messages": ["a"]}, "must be an object"),
        ({"tools": ["a"]}, "tools must be a list of objects"),
        ({"documents": "a"}, "documents must be a list of objects"),
        ({"add_generation_prompt": True, "continue_final_message": True}, "cannot both be set"),
    ],
)
def test_bad_variables(probe, request_fields, words):
    assert words in probe.render("a", **request_fields)["error"]
