import functools
import math

import pytest

from overlays.lib.grammar.payload import JsonAnswer, ToolCalls, Unsupported
from tests.overlays.grammar.schemas import INTEGER, NULL, STRING, record


def nested(depth, wrap):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), NULL)


def message(build):
    with pytest.raises(Unsupported) as caught:
        build().check()
    return str(caught.value)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        *{"multipleOf": 2, "uniqueItems": True, "not": NULL, "contains": NULL}.items(),
        *{"if": NULL, "then": NULL, "else": NULL, "minContains": 1, "maxContains": 1}.items(),
        *{"minProperties": 1, "maxProperties": 1, "patternProperties": {"a": NULL}}.items(),
        *{"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"a": NULL}}.items(),
        *{"dependencies": {"a": ["b"]}, "$dynamicRef": "#a", "$recursiveRef": "#"}.items(),
        *{"unevaluatedItems": False, "unevaluatedProperties": False}.items(),
        *{"type": "str", "required": True, "enum": "a", "properties": [], "items": 1}.items(),
        *{"minimum": "1", "maximum": math.inf, "minItems": -1, "const": math.nan}.items(),
        ("type", [["string"]]),
        ("minLength", 10**9),
        *(("$ref", to) for to in ("#/$defs/none", "other.json", "#anchor", "#/properties/a~1b")),
        *(("pattern", p) for p in ("(", r"(a)\1", "(?<=a)b", r"\ba", "(?i)a", "(?i:a)", "(^a)*")),
        *(("pattern", p) for p in (r"\p{L}", "a.{30}$", "a" * 5000, "(" * 2000 + ")" * 2000)),
        ("pattern", "a{99999999999999999999}"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_keyword_and_its_place(keyword, value):
    found = message(lambda: JsonAnswer(record(**{"a/b": {keyword: value}})))
    assert found.startswith(f"`{keyword}` at #/properties/a~1b: ")


@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"enum": []},
        {**INTEGER, "const": "a"},
        {**INTEGER, "minimum": 0.25, "maximum": 0.75},
        {"type": "number", "minimum": 1, "exclusiveMaximum": 1},
        {**STRING, "pattern": "^(aa)*$", "minLength": 3, "maxLength": 3},
        {**STRING, "format": "date", "maxLength": 9},
        {"type": "array", "minItems": 2, "maxItems": 1},
        {"type": "array", "minItems": 1, "items": False},
        {"type": "object", "required": ["b"], "additionalProperties": False},
        {"allOf": [STRING, INTEGER]},
        {"$ref": "#"},
    ],
)
def test_what_nothing_satisfies(schema):
    found = message(lambda: JsonAnswer(record("a", a=schema)))
    assert "at #/properties/a" in found
    assert "nothing satisfies" in found


@pytest.mark.parametrize(
    "branches",
    [
        [INTEGER, {"type": "number"}],
        [STRING, {"minimum": 1}],
        [{"enum": [1, 2]}, {"const": 2.0}],
        [{"const": "a"}, {"const": "b"}, STRING],
        [record(a=NULL), record(b=NULL)],
        [record("a", a=NULL, b=NULL), record("b", b=NULL)],
        [record(b=NULL), {"oneOf": [record(a=NULL)], "discriminator": {"propertyName": "a"}}],
    ],
)
def test_branches_of_one_of_that_may_overlap(branches):
    assert message(lambda: JsonAnswer({"oneOf": branches})).startswith("`oneOf` at #/oneOf/")


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        (nested(40, lambda inner: record("a", a=inner)), "32 levels"),
        (nested(40, lambda inner: {"anyOf": [inner]}), "32 deep"),
        (nested(20_000, lambda inner: {"items": inner}), "too deeply"),
        ({"allOf": [{"anyOf": [{"minimum": 1}, {"maximum": 9}]}] * 20}, "alternatives"),
        ({"oneOf": [{"const": 0} for _ in range(1001)]}, "too complex"),
        ({"anyOf": [{**STRING, "maxLength": n} for n in range(129)]}, "aren't constants"),
        ({"enum": list(range(4097))}, "4096 values"),
        ({"required": [str(n) for n in range(1025)]}, "over 1024"),
        ({"const": "a" * 2**20}, "the limit is"),
        ({"const": "\ud800"}, "Unicode"),
        ("string", "an object or a boolean"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits(schema, why):
    assert why in message(lambda: JsonAnswer(schema))


@pytest.mark.parametrize(
    ("function", "why"),
    [
        ({"name": "a>b"}, "its name can't be written"),
        ({"parameters": {}}, "`name` at /tools/0"),
        ({"name": "f", "parameters": STRING}, "tool 'f': `type` at #: "),
        ({"name": "f", "parameters": record(**{" a": NULL})}, "a parameter's name"),
        ({"name": "f", "parameters": record(a={"const": "\n</function>"})}, "#/properties/a"),
        ({"name": "f", "parameters": record(a={"multipleOf": 2})}, "tool 'f': `multipleOf`"),
    ],
)
@pytest.mark.parametrize("required", [True, False])
def test_tools(function, why, required):
    tools = [{"type": "function", "function": {**function, "strict": True}}]
    assert why in message(lambda: ToolCalls(tools, required, True))


def test_no_tools():
    assert "at least one" in message(lambda: ToolCalls([], True, True))
