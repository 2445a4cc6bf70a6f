"""A model with random weights wanders through random languages. Whatever it finishes is valid."""

import json
import random
import re

import jsonschema
import pytest
from server.helpers import COMPLETIONS, ok, refused, strict_json

ATOMS = [
    *["a", "f", "7", "é", "𓅓", " ", "/", '"', "-", ".", r"\.", r"\\", r"\n", r"\^", r"\x01"],
    *[r"\d", r"\w", r"\W", r"\S", r"\D", r"\u00e9", "[a-f]", r"[\^a]", r"[^\^]", "[]a-]", "[^ -~]"],
    *[r"[\x00-\x1fa]", r'["\\]', r"[\d_-]", "[à-ÿ]", r"[\u0080-\u0100a]", r"[^\d\s]", "[Z-a]"],
]
REPEATS = ["", "", "", "?", "{2}", "{1,3}", "{,2}", "{0}", "{2,3}?"]
FORMATS = ["date", "time", "date-time", "ipv4", "ipv6", "uuid"]
NAMES = ["a", "ab", "title", "type", "é", 'q"', "a/b", "", "$ref"]
VALUES = [None, True, 0, -3, 2.5, 1e-7, "", "a/b", 'q"\n', "é\x7f", [1], {"k": "v"}, 2**53 + 1]


def random_regex(rng, depth=2):
    def piece():
        if depth == 0 or rng.random() < 0.75:
            return rng.choice(ATOMS) + rng.choice(REPEATS)
        branches = "|".join(random_regex(rng, depth - 1) for _ in range(rng.randint(1, 3)))
        return f"({rng.choice(['', '?:'])}{branches}){rng.choice(REPEATS)}"

    return "".join(piece() for _ in range(rng.randint(0, 3)))


def some(rng, **keywords):
    return {keyword: value for keyword, value in keywords.items() if rng.random() < 0.5}


def random_scalar(rng):
    scale = rng.choice([1, 1, 7, 0.37, 0.001, 1e-7, 12345.678, 10**12])
    low, high = sorted(scale * x for x in rng.sample(range(-30, 30), 2))
    bounds = {
        rng.choice(["minimum", "exclusiveMinimum"]): low,
        rng.choice(["maximum", "exclusiveMaximum"]): high,
    }
    return rng.choice(
        [
            {"type": rng.choice(["number", "integer"])} | bounds,
            {"type": rng.choice(["number", "integer"])} | some(rng, **bounds),
            {"type": "integer", "multipleOf": rng.randint(1, 9)} | some(rng, **bounds),
            {"type": ["string", "null"], "maxLength": 4} | some(rng, minLength=2),
            {"pattern": f"^{random_regex(rng)}$"} | some(rng, type="string"),
            {"type": "string", "pattern": "^[a-c]+$", "maxLength": 3} | some(rng, minLength=2),
            {"type": "string", "format": rng.choice(FORMATS)},
            {"enum": rng.sample(VALUES, 5)} | some(rng, type=["string", "integer"]),
            {"const": rng.choice(VALUES)},
            {"$ref": "#/$defs/a~1b%20c"} | some(rng, maximum=3, description="Small"),
            {"type": "boolean"},
        ]
    )


def random_schema(rng, depth=2):
    if depth == 0 or rng.random() < 0.25:
        return random_scalar(rng)

    def several():
        return [random_schema(rng, depth - 1) for _ in range(rng.randint(1, 3))]

    def record():
        properties = dict(zip(rng.sample(NAMES, 3), several(), strict=False))
        required = [name for name in properties if rng.random() < 0.6]
        counts = some(rng, minProperties=1, maxProperties=2, additionalProperties=False)
        return {"type": "object", "properties": properties, "required": required} | counts

    def array():
        return {"items": several()[0], "maxItems": 3} | some(rng, minItems=2, prefixItems=several())

    def mapping():
        keys = rng.choice(
            [
                {"patternProperties": {"^x[ab]$": several()[0]}},
                {"propertyNames": {"enum": ["k", "l"]}, "additionalProperties": several()[0]},
            ]
        )
        return keys | {"maxProperties": 2} | some(rng, minProperties=1)

    return rng.choice(
        [
            record,
            record,
            array,
            mapping,
            lambda: {"anyOf": several()},
            lambda: {"oneOf": several()},
            lambda: {"allOf": [record(), record()]},
            lambda: record() | {"anyOf": [{"required": ["a"]}, {"required": ["ab"]}]},
        ]
    )()


def draw(server, seed, **structure):
    fields = {"n": 4, "seed": seed, "max_tokens": 120, "temperature": 2}
    return server.post(COMPLETIONS, prompt="Rain", structured_outputs=structure, **fields)


def finished(response):
    return [c["text"] for c in ok(response)["choices"] if c["finish_reason"] == "stop"]


def test_output_matches_its_regex(tiny):
    checked = 0
    for seed in range(150):
        pattern = random_regex(random.Random(seed))
        for text in finished(draw(tiny, seed, regex=pattern)):
            assert re.fullmatch(pattern, text, re.ASCII), (seed, pattern, text)
            checked += 1
    assert checked > 550


def matches_as_in_javascript(validator, pattern, instance, schema):
    if isinstance(instance, str) and not re.search(pattern, instance, re.ASCII):
        yield jsonschema.ValidationError(f"{instance!r} does not match {pattern!r}")


Validator = jsonschema.validators.extend(
    jsonschema.Draft202012Validator, {"pattern": matches_as_in_javascript}
)


def test_output_meets_its_schema_or_the_schema_is_refused(tiny):
    checked = 0
    for seed in range(150):
        small = {"type": "integer", "minimum": 0, "maximum": 9}
        schema = random_schema(random.Random(seed)) | {"$defs": {"a/b c": small}}
        response = draw(tiny, seed, json=schema, disable_any_whitespace=seed % 4 != 0)
        if response.status_code == 400:
            continue
        validator = Validator(schema, format_checker=Validator.FORMAT_CHECKER)
        for text in finished(response):
            assert validator.is_valid(strict_json(text)), (seed, json.dumps(schema), text)
            checked += 1
    assert checked > 300


def nested(depth):
    return {"items": nested(depth - 1)} if depth else {}


def doubling(depth):
    """Each definition merges the one before it twice."""
    steps = {str(i + 1): {"allOf": [{"$ref": f"#/$defs/{i}"}] * 2} for i in range(depth)}
    return {"$defs": {"0": {}} | steps, "$ref": f"#/$defs/{depth}"}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"properties": {"a": {"uniqueItems": True}}}, "uniqueItems is not supported"),
        ({"properties": {"a": {"not": {}}}}, "#/properties/a"),
        ({"contains": {}}, "contains"),
        ({"if": {}, "then": {}}, "if"),
        ({"dependentRequired": {"a": ["b"]}}, "dependentRequired"),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, "oneOf"),
        ({"allOf": [{"pattern": "a"}, {"pattern": "b"}]}, "pattern"),
        ({"type": "number", "multipleOf": 0.5}, "multipleOf"),
        ({"type": "integer", "multipleOf": 5, "minimum": 0}, "multipleOf"),
        ({"type": "integer", "exclusiveMinimum": True}, "exclusiveMinimum"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "minimum"),
        ({"type": "number", "minimum": 1e-9, "maximum": 2e-9}, "minimum"),
        ({"pattern": "a+b", "maxLength": 3}, "maxLength"),
        ({"format": "email", "maxLength": 9}, "maxLength"),
        ({"format": "iri"}, "format"),
        ({"enum": ["a", "bb"], "minLength": 2}, "minLength"),
        ({"type": "text"}, "type"),
        ({"minProperties": 2}, "minProperties"),
        ({"minItems": 10**12}, "minItems"),
        ({"$ref": "other.json"}, "$ref"),
        ({"$ref": "#/$defs/missing"}, "$ref"),
        ({"$ref": "#"}, "$ref"),
        ({"$ref": "#", "minimum": 1}, "$ref"),
        (nested(70), "deep"),
        (doubling(20), "subschemas"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_keyword_that_cannot_be_kept_is_named(tiny, schema, words):
    assert words in refused(draw(tiny, 0, json=schema), "structured_outputs.json")
