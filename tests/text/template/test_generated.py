"""Seeded random expressions and templates, against Jinja."""

import random

import pytest
from text.template.rendering import reference

VALUES = {
    "s0": "",
    "s1": " Éa ß,b\n",
    "s2": "a",
    "s3": "12",
    "s4": "<a,🦆'>",
    "i0": 0,
    "i1": 1,
    "i2": -3,
    "i3": 7,
    "f0": 2.5,
    "f1": -0.1,
    "yes": True,
    "nil": None,
    "l0": [],
    "l1": [2, 0, 1],
    "l2": ["b", "A", "a"],
    "l3": [{"a": 2, "b": "x"}, {"a": 1}],
    "d0": {},
    "d1": {"b": [1], "a": "é"},
}
# An @ stands for an expression, and an underscore for a space.
FORMS = """
    (@+@) (@-@) (@*@) (@/@) (@//@) (@%@) (@~@) (@==@) (@!=@) (@<@) (@>=@<@) (-@) [@,@] (@,) {@:@}
    (@_and_@) (@_or_@) (not_@) (@_in_@) (@_if_@_else_@) (@_if_@) @[@] @[@:] @[:@] @[@:@:@] @.a @.0
    @.strip() @.rstrip(@) @.split(@) @.rsplit(@,@) @.replace(@,@) @.startswith(@) @.find(@,@)
    @.count(@) @.index(@) @.join(@) @.title() @.get(@) @.items() @.partition(@) @.center(@)
    '{}{!r:>6}'.format(@,@) ('%s|%4d'%(@,@)) dict(@) range(@,@)|list
"""
FILTERS = """
    abs batch(@)|list capitalize d(@) d(@,@) dictsort e first float groupby('a') indent(@) int
    items|list join(@) last length list lower map('string')|list map(attribute=@)|list max min
    reject('eq',@)|list replace(@,@) reverse|list round round(@) safe select|list slice(@)|list
    selectattr('b')|list sort sort(attribute='a') string sum title tojson tojson(indent=@) trim
    unique|list upper urlencode wordcount
"""
TESTS = """
    boolean callable defined divisibleby(@) even float integer iterable lower mapping none number
    sequence string true
"""


def pick(rng, words):
    return rng.choice(words.split())


def fill(form, make_part):
    first, *rest = form.split("@")
    return first + "".join(make_part() + piece for piece in rest)


def expression(rng, depth):
    if depth == 0 or rng.random() < 0.25:
        return rng.choice([*VALUES, "missing"])
    (form,) = rng.choices(
        [pick(rng, FORMS), f"(@|{pick(rng, FILTERS)})", f"(@_is_{pick(rng, TESTS)})"], [5, 5, 1]
    )
    return "(" + fill(form.replace("_", " "), lambda: expression(rng, depth - 1)) + ")"


class Templates:
    """Statements over a few shared names, with every kind of white space around their tags."""

    def __init__(self, rng):
        self.rng = rng

    def tag(self, text, opening="{%", closing="%}"):
        before, after = self.rng.choices(["", "-", "+"], [6, 1, 1], k=2)
        if closing == "}}":
            after = after.strip("+")
        space = self.rng.choice(["", "", " ", "\n", "\n\t ", ".", " \n\n", "\r\n"])
        return f"{opening}{before} {text} {after}{closing}{space}"

    def name(self):
        return self.rng.choice(["a", "b", "s2"])

    def value(self):
        looping = "loop is defined and (loop.index, loop.last)"
        return self.rng.choice([self.name(), f"{self.name()} ~ 'x'", "ns.n", "i0", "1", looping])

    def block(self, head, depth, in_loop, middle=None):
        text = self.tag(head) + self.body(depth - 1, in_loop or head.startswith("for"))
        if middle and self.rng.random() < 0.5:
            text += self.tag(middle) + self.body(depth - 1, in_loop)
        return text + self.tag("end" + head.split()[0])

    def statement(self, depth, in_loop):
        name, value = self.name(), self.value()
        simple = [
            lambda: self.tag(f"[{value}]", "{{", "}}"),
            lambda: self.tag(name, "{{", "}}"),
            lambda: self.tag("note", "{#", "#}"),
            lambda: self.tag(f"set {name} = {value}"),
            lambda: self.tag("set ns.n = ns.n + 1"),
            lambda: self.tag(self.rng.choice(["break", "continue"])) if in_loop else "",
        ]
        items = self.rng.choice(["l0", "l1", "l1 if ns.n is even", f"l1 if {name}"])
        compound = [
            lambda: self.block(f"if {value}", depth, in_loop, "else"),
            lambda: self.block(f"if {value}", depth, in_loop, f"elif {name}"),
            lambda: self.block(f"for {name} in {items}", depth, in_loop, "else"),
            lambda: self.block(f"set {name}", depth, in_loop),
            lambda: self.block(f"with {name} = {value}", depth, in_loop),
            lambda: self.block("filter upper", depth, in_loop),
            lambda: self.block("call wrap()", depth, False),
            lambda: (
                self.block(f"macro m({name}={self.value()})", depth, False)
                + self.tag(f"set {self.name()} = {value}")
                + self.tag("m()", "{{", "}}")
            ),
        ]
        return self.rng.choice(simple + compound if depth else simple)()

    def body(self, depth, in_loop):
        return "".join(self.statement(depth, in_loop) for _ in range(self.rng.randint(1, 3)))

    def template(self):
        start = "{% set ns = namespace(n=0) %}{% macro wrap() %}<{{ caller() }}>{% endmacro %}"
        return start + self.body(3, False) + self.body(1, False)


def count_rendered(probe, sources):
    """Quire must give Jinja's text, fail where it fails, or say that it lacks something."""
    rendered = 0
    for source in sources:
        answer = probe.render(source, **VALUES)
        if "is not supported" not in answer.get("error", ""):
            assert answer.get("text") == reference(source, **VALUES), (source, answer)
            rendered += "text" in answer
    return rendered


@pytest.mark.parametrize("seed", range(4))
def test_expressions(probe, seed):
    rng = random.Random(seed)
    sources = ["{{ [" + expression(rng, rng.randint(1, 3)) + "] }}" for _ in range(600)]
    assert count_rendered(probe, sources) > 250


@pytest.mark.parametrize("seed", range(4))
def test_templates(probe, seed):
    templates = Templates(random.Random(seed))
    assert count_rendered(probe, [templates.template() for _ in range(80)]) > 70
