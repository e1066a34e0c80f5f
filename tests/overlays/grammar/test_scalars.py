import datetime
import itertools
import json
import math
import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from overlays.lib.grammar.payload import JsonAnswer
from tests.overlays.grammar.schemas import STRING, is_valid, strict_loads
from tests.overlays.grammar.walking import admits, outputs

FLOATS = st.floats(-1e300, 1e300) | st.floats(-10, 10) | st.integers(-(10**20), 10**20)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(FLOATS, min_size=3, max_size=3), st.booleans(), st.booleans())
def test_bounds_hold_to_the_last_bit(numbers, open_below, open_above):
    low, middle, high = sorted(numbers)
    is_wide = math.nextafter(math.nextafter(low, math.inf), math.inf) < high
    schema = {
        "type": "number",
        "exclusiveMinimum" if open_below and is_wide else "minimum": low,
        "exclusiveMaximum" if open_above and is_wide else "maximum": high,
    }
    near = [math.nextafter(n, way) for n in (low, high) for way in (-math.inf, math.inf)]
    for number in (low, middle, high, *near):
        number += 0  # Minus zero is only written where negative numbers are.
        assert admits(JsonAnswer(schema), json.dumps(number)) == is_valid(schema, number)
    for output in outputs(JsonAnswer(schema), 3):
        assert is_valid(schema, strict_loads(output)), output


@pytest.mark.parametrize(("low", "high"), [(-105, 19), (0, 0), (9, 100), (-20.5, -0.5), (17, 42)])
def test_integer_ranges_are_exact(low, high):
    spec = JsonAnswer({"type": "integer", "minimum": low, "maximum": high})
    for number in range(-120, 120):
        assert admits(spec, str(number)) == (low <= number <= high)


@pytest.mark.parametrize(
    "pattern",
    [
        *("", "ab", "^a|b$", "(^|-)a", "a?^b", "^(a|b1)*$", "^a{2,3}?$", r"^[^a\d]+$", r"\W\w"),
        *(r"^\D\S$", "^(a?){2}b$", "^.-.$", "^(?!a)(?=.*1).+$", "^(?!^[-a]*$)", r"\Aa(?:b|)\Z"),
    ],
)
def test_a_pattern_matches_as_a_search_does(pattern):
    spec = JsonAnswer({**STRING, "pattern": pattern})
    for length in range(4):
        for string in map("".join, itertools.product("ab1-", repeat=length)):
            assert admits(spec, json.dumps(string)) == bool(re.search(pattern, string)), string
    for output in outputs(JsonAnswer({**STRING, "pattern": pattern, "maxLength": 4}), 5):
        assert re.search(pattern, strict_loads(output)), output


@pytest.mark.parametrize(
    ("pattern", "string", "expected"),
    [
        (r"^\d$", "\u0663", False),
        (r"^\D$", "\u0663", False),
        (r"^\D$", "中", True),
        (r"^[^\w]$", "é", False),
        ("^a$", "a\n", False),
        ("^.$", "\r", False),
        ("^(?<year>a)[(?<b>]$", "a<", True),
    ],
)
def test_only_what_both_dialects_match_is_admitted(pattern, string, expected):
    assert admits(JsonAnswer({**STRING, "pattern": pattern}), json.dumps(string)) == expected


def test_each_character_is_admitted_in_both_spellings_or_in_neither():
    rng = random.Random(0)
    for _ in range(12):
        low, high = sorted(rng.randrange(rng.choice([0x100, 0x1000, 0x10FFFF])) + 1 for _ in "ab")
        spec = JsonAnswer({**STRING, "pattern": rf"^[\U{low:08x}-\U{high:08x}]$"})
        for code, escape in itertools.product((low - 1, low, high, high + 1), (True, False)):
            if not 0xD800 <= code <= 0xDFFF:
                text = json.dumps(chr(code), ensure_ascii=escape)
                assert admits(spec, text) == (low <= code <= high)


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [
        ("date", "2024-02-29", "2023-02-29"),
        ("time", "23:59:59.5+08:00", "24:00:00Z"),
        ("date-time", "2024-04-30T00:00:00Z", "2024-04-31T00:00:00Z"),
        ("uuid", "123e4567-E89B-12d3-a456-426614174000", "123e4567"),
        ("email", "a.b+c@mail.example.org", "a@b"),
        ("ipv4", "192.0.2.255", "192.0.2.256"),
    ],
)
def test_formats(name, valid, invalid):
    schema = {**STRING, "format": name}
    assert admits(JsonAnswer(schema), json.dumps(valid))
    assert not admits(JsonAnswer(schema), json.dumps(invalid))
    for value in map(strict_loads, outputs(JsonAnswer(schema), 5)):
        assert is_valid(schema, value)
        if "time" in name:  # jsonschema needs a further package to check these.
            moment = value if name == "date-time" else f"2000-01-01T{value}"
            datetime.datetime.strptime(re.sub(r"\.\d+", "", moment), "%Y-%m-%dT%H:%M:%S%z")
