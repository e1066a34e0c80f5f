"""Schemas as clients send them: without types, not strict, and large."""

import json
import random
from typing import Any

import pytest
from pydantic import BaseModel, Field

from overlays.lib.grammar.payload import JsonAnswer, ToolCalls, Unsupported
from tests.overlays.grammar.schemas import INTEGER, NULL, STRING, random_schema, record
from tests.overlays.grammar.test_calls import as_qwen3_6, read_back, tool
from tests.overlays.grammar.walking import admits, outputs
from tests.overlays.parser.parsing import call


def calls(parameters, strict):
    return ToolCalls([tool("f", parameters, strict)], True, False)


def written(arguments):
    return call(**{name: as_qwen3_6(value) for name, value in arguments.items()})


def assert_passes(parameters, arguments, strict):
    """The call is admitted, and the parser gives these very arguments."""
    assert admits(calls(parameters, strict), written(arguments))
    [found] = read_back(written(arguments), [tool("f", parameters, strict)])["tool_calls"]
    assert found["arguments"] == json.dumps(arguments, ensure_ascii=False)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("schema", "value", "wrong"),
    [
        ({"properties": {"x": INTEGER}}, {"x": 1}, {"x": "1"}),
        ({"required": ["x"]}, {"x": 1}, {}),
        ({"additionalProperties": INTEGER}, {"x": 1}, "text"),
        ({"items": {"properties": {"x": NULL}}}, [{"x": None}], ["text"]),
        ({"prefixItems": [INTEGER]}, [1], ["a"]),
        ({"minimum": 1}, 2.5, 0),
        ({"maxLength": 2}, "12", "123"),
        ({"enum": [[1], {"a": 1}]}, {"a": 1}, {}),
        ({"const": True}, True, False),
        ({"anyOf": [{"items": STRING}, NULL]}, ["a"], "text"),
        ({"allOf": [{"properties": {"x": NULL}}]}, {"x": None}, []),
        ({"minimum": 1, "nullable": True}, None, "text"),
        ({"allOf": [{**STRING, "maxLength": 1}], "minimum": 1}, "7", "77"),
    ],
)
def test_a_type_that_is_only_implied(schema, value, wrong, strict):
    assert_passes(record("a", a=schema), {"a": value}, strict)
    assert not admits(calls(record("a", a=schema), strict), written({"a": wrong}))


@pytest.mark.parametrize(("default", "value"), [(False, True), (3, 2.5), ([], [1]), (None, "1")])
def test_a_default_hints_at_a_type_and_leaves_text_possible(default, value):
    for given in (value, "text"):
        assert_passes(record("a", a={"default": default}), {"a": given}, strict=True)


CONDITIONAL = {"if": record(x={"const": 1}), "then": record(y=NULL), **record(x=INTEGER)}
# Each has a schema that a strict tool is refused for, a valid value, and one that is still barred.
UNENFORCED = [
    ({"type": "array", "items": STRING, "uniqueItems": True}, ["a", "b"], [1]),
    ({"uniqueItems": True}, [1], "text"),
    ({**INTEGER, "multipleOf": 5, "maximum": 10}, 10, 15),
    ({**STRING, "not": {"const": "a"}, "maxLength": 1}, "b", "bb"),
    ({"type": "array", "contains": NULL, "minItems": 1}, [None], []),
    ({"type": "object", "minProperties": 1}, {"x": 1}, []),
    ({"patternProperties": {"^x": INTEGER}, "additionalProperties": False}, {"x1": 1}, {"x": ""}),
    (CONDITIONAL, {"x": 1, "y": None}, {"x": "1"}),
    ({**record(x=NULL), "dependentSchemas": {"x": record(y=NULL)}}, {"x": None, "y": None}, []),
    ({**STRING, "pattern": r"^\p{L}+\b", "maxLength": 3}, "abc", "abcd"),
    ({"oneOf": [INTEGER, {"type": "number"}]}, 1.5, "text"),
    ({"oneOf": [record(x=NULL), record(y=NULL)]}, {"y": None}, {"y": 1}),
    ({"type": "object", "$ref": "other.json"}, {"x": 1}, "text"),
    ({"type": "array", "items": {"$ref": "#anchor"}}, [{"x": 1}], "text"),
    ({**INTEGER, "enum": list(range(5000))}, 4999, "text"),
    ({"type": "array", "enum": ["x", "y"]}, ["x"], "x"),
    ({"type": "INTEGER", "minimum": 1}, 1, 0),
    ({"type": "dict", "properties": {"x": {"type": "float"}}}, {"x": 0.5}, {"x": "a"}),
    ({**INTEGER, "required": True, "minimum": "1", "maxLength": None}, 1, "text"),
    (record(x="string", y=INTEGER), {"x": "a"}, {"y": "a"}),
]


@pytest.mark.parametrize(("schema", "value", "wrong"), UNENFORCED)
def test_a_tool_that_is_not_strict_is_held_to_what_can_be_enforced(schema, value, wrong):
    parameters = record("ab", a=schema, b={"enum": ["x"]})
    with pytest.raises(Unsupported):
        calls(parameters, strict=True).check()
    assert_passes(parameters, {"a": value, "b": "x"}, strict=False)
    for arguments in ({"a": wrong, "b": "x"}, {"a": value, "b": "y"}, {"b": "x"}):
        assert not admits(calls(parameters, strict=False), written(arguments))
    assert admits(JsonAnswer(parameters, is_strict=False), json.dumps({"a": value, "b": "x"}))


class Search(BaseModel):
    tags: set[str]
    step: float = Field(0.5, multiple_of=0.5)
    filters: dict[str, Any] = Field({}, max_length=3)
    anything: Any = None


def test_a_pydantic_model_with_a_set():
    arguments = {"tags": ["a"], "step": 1.5, "filters": {"x": [1]}, "anything": "x"}
    assert_passes(Search.model_json_schema(), arguments, strict=False)


def test_a_pattern_that_needs_too_large_an_automaton_is_passed_over():
    parameters = record("a", a={"pattern": "a.{30}$", "minLength": 2})
    assert admits(calls(parameters, strict=False), call(a="bb"))
    assert not admits(calls(parameters, strict=False), call(a="b"))


def test_parameters_that_only_a_condition_or_a_pattern_declares():
    assert_passes(CONDITIONAL, {"x": 1, "y": None}, strict=False)
    assert_passes({"patternProperties": {"^x": INTEGER}}, {"x1": 1}, strict=False)


def test_a_root_that_cant_be_enforced_keeps_its_names_and_types():
    parameters = {**record("a", a=INTEGER, **{"<": NULL}), "$ref": "other.json"}
    assert_passes(parameters, {"a": 1}, strict=False)
    for arguments in ({}, {"a": "x"}, {"a": 1, "b": 1}):
        assert not admits(calls(parameters, strict=False), written(arguments))
    for nameless in ({"$ref": "other.json"}, STRING):
        assert_passes(nameless, {"any": "thing"}, strict=False)


def test_no_schema_gets_a_tool_refused_unless_it_is_strict():
    values = [None, True, -1, "", "Int", "#", [], ["a", 1], {}, {"a": 1}, {"a": INTEGER}, INTEGER]
    keywords = ["type", "enum", "$ref", "not", "then", "items", "required", "default", "nullable"]
    keywords += ["properties", "patternProperties", "oneOf", "multipleOf", "propertyNames"]
    for seed in range(60):
        rng = random.Random(seed)
        parameters = record("a", a=random_schema(rng, 1), b=random_schema(rng, 0))
        for schema in (parameters, *parameters["properties"].values()):
            schema.update({key: rng.choice(values) for key in rng.sample(keywords, 2)})
        for output in outputs(calls(parameters, strict=False), 1, seed):
            assert len(read_back(output, [tool("f", parameters, False)])["tool_calls"]) == 1


@pytest.mark.parametrize("keyword", ["oneOf", "anyOf"])
@pytest.mark.parametrize("count", [249, 2000])
def test_many_titled_constants(keyword, count):
    branches = [{"const": f"c{n}", "title": f"Country {n}"} for n in range(count)]
    spec = calls(record("a", a={keyword: [*branches, NULL]}), strict=True)
    assert admits(spec, call(a=f"c{count - 1}"))
    assert not admits(spec, call(a=f"c{count}"))


@pytest.mark.parametrize("strict", [True, False])
def test_descriptions_count_toward_no_limit(strict):
    prose = {"description": "What it is for. \ud83d" * 30, "examples": ["One. " * 40]}
    fields = {name: {**STRING, **prose} for name in ("description", "title", "const")}
    parameters = record(fields, **fields, kind={"const": {"title": "x"}})
    spec = ToolCalls([tool(f"f{n}", parameters, strict) for n in range(700)], True, False)
    given = dict.fromkeys(fields, "x")
    assert admits(spec, call("f699", **given, kind='{"title": "x"}'))
    assert not admits(spec, call("f699", **given, kind="{}"))
