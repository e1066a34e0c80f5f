import itertools
import json
import random

import pytest

from overlays.lib.grammar.payload import JsonAnswer, Unsupported
from overlays.lib.grammar.payload.schema import MAX_DEPTH
from tests.overlays.grammar.schemas import (
    CASES,
    INTEGER,
    NULL,
    STRING,
    is_valid,
    random_schema,
    record,
    strict_loads,
)
from tests.overlays.grammar.walking import admits, outputs, state_after

STYLES = [
    {},
    {"separators": (",", ":"), "ensure_ascii": False},
    {"indent": 2, "sort_keys": True},
    {"indent": 4},
    {"indent": "\t"},
]


@pytest.mark.parametrize("name", CASES)
def test_valid_values_are_admitted_and_invalid_ones_are_not(name):
    schema, valid, invalid = CASES[name]
    for value, style in itertools.product(valid + invalid, STYLES):
        assert admits(JsonAnswer(schema), json.dumps(value, **style)) == is_valid(schema, value)
    assert all(is_valid(schema, value) for value in valid)
    assert not any(is_valid(schema, value) for value in invalid)


@pytest.mark.parametrize("name", CASES)
def test_every_walk_ends_in_a_valid_value(name):
    schema = CASES[name][0]
    for output in outputs(JsonAnswer(schema), 8):
        assert is_valid(schema, strict_loads(output)), output


def test_a_random_schema_is_enforced_or_refused():
    enforced = 0
    for seed in range(200):
        schema = random_schema(random.Random(seed))
        try:
            found = list(outputs(JsonAnswer(schema), 3, seed))
        except Unsupported:
            continue
        enforced += 1
        for output in found:
            assert is_valid(schema, strict_loads(output)), (schema, output)
    assert enforced > 120


def test_no_schema_means_any_object():
    assert admits(JsonAnswer(None), '{"a": [1, {"b": null}]}')
    assert not admits(JsonAnswer(None), "[]")


def test_names_come_in_any_order_but_only_once():
    names = [f"name{n}" for n in range(50)]
    spec = JsonAnswer(record(names, **dict.fromkeys(names, NULL)))
    random.Random(0).shuffle(names)
    assert admits(spec, json.dumps(dict.fromkeys(names)))
    assert state_after(spec, '{"name17": null, "name17') is None


def test_an_escape_does_not_hide_a_declared_name():
    spec = JsonAnswer({**record(a=STRING), "additionalProperties": INTEGER})
    assert admits(spec, r'{"\u0062": 1}')
    assert not admits(spec, r'{"\u0061": 1}')


def test_a_name_is_not_begun_if_only_used_ones_would_finish_it():
    spec = JsonAnswer(
        {**record(ab=NULL), "additionalProperties": NULL, "propertyNames": {"pattern": "^[ac]b$"}}
    )
    assert admits(spec, '{"ab": null, "cb": null}')
    assert state_after(spec, '{"ab": null, "a') is None


def test_nullable_and_draft_4_bounds():
    spec = JsonAnswer({**INTEGER, "nullable": True, "minimum": 1, "exclusiveMinimum": True})
    assert [admits(spec, text) for text in ("null", "1", "2")] == [True, False, True]


@pytest.mark.parametrize(
    "text",
    [
        *("\n\n\n", " ", "{} ", "[  ", "[\n\n", "[\n" + " " * 9, '{"a":  ', "[1,]"),
        *("1" * 25, "0." + "1" * 25, "1e309", "1.8e308", "01", "NaN", "-I"),
        *('"\n', r'"\x', r'"\ud83d"', r'"\ude', b'"\xc0', b'"\xed\xa0', b'"\xf4\x90', b'"\xe4"'),
    ],
)
def test_what_no_output_starts_with(text):
    assert state_after(JsonAnswer({}), text) is None


def test_the_newlines_after_the_reasoning_are_admitted():
    assert admits(JsonAnswer(None), "\n\n{}")


def test_nesting_stops_while_there_is_room_to_finish():
    assert admits(JsonAnswer({}), "[" * MAX_DEPTH + "]" * MAX_DEPTH)
    assert state_after(JsonAnswer({}), "[" * (MAX_DEPTH + 1)) is None
    tree = JsonAnswer(record("a", a=record(), b={"$ref": "#"}))
    assert state_after(tree, '{"b":' * (MAX_DEPTH - 2) + '{"a') is not None
    assert state_after(tree, '{"b":' * (MAX_DEPTH - 2) + '{"b') is None


def test_an_ambiguous_recursive_union_does_not_blow_up():
    branches = [record(a={"$ref": "#"}, **{name: NULL}) for name in "xyz"]
    text = '{"a":' * (MAX_DEPTH - 1) + "{}" + ',"y":null}' * (MAX_DEPTH - 1)
    assert admits(JsonAnswer({"anyOf": branches}), text)
