"""Schemas to test with: chosen ones with valid and invalid values, and random ones."""

import datetime
import decimal
import enum
import ipaddress
import json
import uuid
from typing import Annotated, Literal

from jsonschema import Draft7Validator, Draft202012Validator
from pydantic import BaseModel, Field

INTEGER, STRING, NULL = {"type": "integer"}, {"type": "string"}, {"type": "null"}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def is_valid(schema, value):
    dialect = Draft7Validator if "$schema" in schema else Draft202012Validator
    return dialect(schema, format_checker=dialect.FORMAT_CHECKER).is_valid(value)


def strict_loads(text):
    value = json.loads(text)
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()  # Finite, and no surrogate.
    return value


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


class Colour(enum.Enum):
    RED = "red"
    GREEN = "绿"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(9, ge=0, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    friends: list["Dog"] = []


class Owner(BaseModel):
    id: uuid.UUID
    name: str = Field(min_length=1, max_length=8)
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    colour: Colour | None = None
    born: datetime.date | None = None
    seen: datetime.datetime | None = None
    host: ipaddress.IPv4Address | None = None
    share: float = Field(0.5, gt=0, lt=1)
    price: decimal.Decimal = decimal.Decimal("1.50")
    place: tuple[float, str] = (1e-7, "x")
    scores: dict[str, int] = {"a": 1}


OWNER = Owner(
    id=uuid.UUID(int=7),
    name="Zoë 😀",
    pet=Dog(friends=[Dog()]),
    colour=Colour.GREEN,
    born=datetime.date(2000, 2, 29),
    seen=datetime.datetime(2024, 1, 31, tzinfo=datetime.timezone.utc),
    host=ipaddress.IPv4Address("192.0.2.255"),
).model_dump(mode="json")

# In the manner of zod's output.
ZOD = {
    "$schema": DRAFT_7,
    **record(
        ["mail"],
        mail={**STRING, "format": "email", "pattern": r"^(?!\.)(?!.*\.\.)[\w.]*\w@\w+\.[a-z]{2,}$"},
        count={**INTEGER, "minimum": -(2**53) + 1, "maximum": 2**53 - 1},
        pair={"type": "array", "items": [STRING, INTEGER], "additionalItems": False},
        maybe={"anyOf": [{"not": {}}, STRING]},
        map={"type": "object", "propertyNames": {"enum": ["a", "b"]}, "additionalProperties": NULL},
    ),
    "additionalProperties": False,
}

# Each has a schema, values that must be admitted, and values that must not.
CASES = {
    "anything": ({}, [None, -0.5, 'é\n"\\😀\0', [[], {}], {"": {"a": [True]}}], []),
    "types": ({"type": ["integer", "null"]}, [0, -12, None], [1.5, "1", False]),
    "lengths": ({**STRING, "minLength": 2, "maxLength": 3}, ["😀😀", "a\nb"], ["😀", "abcd"]),
    "pattern and length": (
        {**STRING, "pattern": "^(abc)+$", "minLength": 4, "maxLength": 8},
        ["abcabc"],
        ["abc", "abcabcabc"],
    ),
    "enum": (
        {"enum": ["é", 1, 2.5, None, [1, "a"], {"a": {}, "b": False}]},
        ["é", 1, 2.5, None, [1, "a"], {"b": False, "a": {}}],
        [True, [1], {"a": {}}, {"a": {"c": 1}, "b": False}],
    ),
    "filtered enum": (
        {"type": ["string", "integer"], "enum": ["a", "bb", 1, 5], "maxLength": 1, "minimum": 2},
        ["a", 5],
        ["bb", 1],
    ),
    "tuple": (
        {"type": "array", "prefixItems": [STRING], "items": INTEGER, "minItems": 2, "maxItems": 3},
        [["a", 1], ["a", 1, 2]],
        [["a"], [1, 1], ["a", 1, 2, 3]],
    ),
    "record": (
        record("ab", a=INTEGER, b=STRING, ab=NULL, never=False),
        [{"a": 1, "b": ""}, {"ab": None, "b": "", "a": 1}],
        [{"a": 1}, {"a": 1, "b": "", "never": 1}],
    ),
    "map": (
        {**record("z", a=STRING), "additionalProperties": INTEGER},
        [{"z": 1}, {"aa": 1, "a": "", "z": 2, "": 3}],
        [{}, {"z": 1, "a": 1}, {"z": ""}],
    ),
    "allOf": (
        {"allOf": [record("a", a={"minimum": 1}), record(a={**INTEGER, "maximum": 2}, b=NULL)]},
        [{"a": 2, "b": None}],
        [{"a": 0}, {"a": 3}, {"a": 1.5}, {}],
    ),
    "anyOf beside properties": (
        {**record(a=NULL, b=NULL), "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": None}, {"b": None, "a": None}],
        [{}],
    ),
    "oneOf": (
        {"oneOf": [STRING, {**INTEGER, "maximum": 0}, {**INTEGER, "minimum": 1}, {"const": None}]},
        ["", 0, 1, None],
        [[], 0.5],
    ),
    "oneOf by names": (
        {"oneOf": [record("a", a=NULL), record("b", b=NULL)]},
        [{"a": None}, {"b": None}],
        [{"a": None, "b": None}],
    ),
    "recursion": (
        record(["next"], next={"anyOf": [{"$ref": "#"}, NULL]}),
        [{"next": {"next": {"next": None}}}],
        [{"next": {}}],
    ),
    "escaped reference": (
        {"$ref": "#/$defs/a~1b%20c", "$defs": {"a/b c": INTEGER}, "minimum": 3},
        [3],
        [2],
    ),
    "reference into a list": (
        {"type": "array", "prefixItems": [NULL], "items": {"$ref": "#/prefixItems/0"}},
        [[None, None]],
        [[None, 1]],
    ),
    "annotations": (
        {**STRING, "title": "t", "format": "colour", "x-if": {"not": 1}, "default": 1},
        ["anything"],
        [1],
    ),
    "pydantic": (
        Owner.model_json_schema(),
        [OWNER],
        [{**OWNER, "share": 1}, {**OWNER, "born": "1900-02-29"}, {**OWNER, "pet": {}}],
    ),
    "zod": (
        ZOD,
        [{"mail": "a.b@c.de", "count": 2**53 - 1, "pair": ["", 1], "map": {"b": None}}],
        [{"mail": "a..b@c.de"}, {"mail": "a@c.de", "map": {"c": None}}],
    ),
}


def random_schema(rng, depth=2):
    """Often contradictory or ambiguous. It may refer to the root of whatever holds it."""

    def inner():
        return random_schema(rng, depth - 1)

    def several():
        return [inner() for _ in range(rng.randint(1, 3))]

    values = [None, True, 0, 1, 2.0, -2.5, "", "a", "1", "null", "None", "[]", [1], {"a": None}]
    kinds = ["null", "boolean", "integer", "number", "string", "string", "array", "object"]
    makers = {
        "enum": lambda: rng.sample(values, 5),
        "minimum": lambda: rng.choice([-3, 0, 0.5]),
        "exclusiveMaximum": lambda: rng.choice([0, 1, 2.5, 100]),
        "minLength": lambda: rng.randint(0, 3),
        "maxLength": lambda: rng.randint(0, 6),
        "pattern": lambda: rng.choice(["^a", r"^\d+$", "^(null|ab)$", r"^[<\n\[\]]*$"]),
        "minItems": lambda: rng.randint(0, 2),
        "maxItems": lambda: rng.randint(0, 3),
        "required": lambda: rng.sample("abc", rng.randint(0, 2)),
    }
    if depth:
        makers |= dict.fromkeys(["anyOf", "oneOf", "allOf", "prefixItems"], several)
        makers |= {
            "items": lambda: rng.choice([inner(), {"$ref": "#"}]),
            "properties": lambda: {name: inner() for name in rng.sample("abc", 2)},
            "additionalProperties": lambda: rng.choice([False, True, inner()]),
        }
    schema = {key: makers[key]() for key in rng.sample(sorted(makers), rng.randint(0, 4))}
    if rng.random() < 0.7:
        schema["type"] = sorted(set(rng.sample(kinds, rng.randint(1, 3))))
    return schema
