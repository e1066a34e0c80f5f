"""Which keywords are enforced and which are refused. Any other is an annotation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from vllm._overlays.qwen3_output.schema import listed

from .refusals import refusal

TYPES = frozenset(["null", "boolean", "integer", "number", "string", "array", "object"])

_PROSE = ("description", "markdownDescription", "title", "$comment", "examples", "enumDescriptions")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def without_descriptions(schema: Any) -> Any:
    """The schema without the text for the model to read, which is most of a real one."""
    if isinstance(schema, list):
        return [without_descriptions(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        if key in ("const", "enum", "default"):
            kept[key] = value
        elif key in _BY_NAME and isinstance(value, dict):
            kept[key] = {name: without_descriptions(item) for name, item in value.items()}
        # A $ref may lead to a schema under any key, so a `title` that holds an object stays.
        elif key not in _PROSE or isinstance(value, dict):
            kept[key] = without_descriptions(value)
    return kept


def _is(*kinds: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kinds)


def _are_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


_COUNT = ("a whole number from 0", lambda v: is_number(v) and v >= 0 and v == int(v))
_NUMBER = ("a finite number", is_number)
_EXCLUSIVE = ("a finite number", lambda v: is_number(v) or isinstance(v, bool))  # As in draft 4.
_SCHEMA = ("a schema", _is(dict, bool))
_LIST = ("a list", _is(list))
_STRING = ("a string", _is(str))

ENFORCED: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "type": (
        f"one or more of {', '.join(sorted(TYPES))}",
        lambda v: _are_strings(listed(v)) and TYPES.issuperset(listed(v)),
    ),
    "const": ("a value", lambda _: True),
    "items": ("a schema or a list", _is(dict, bool, list)),
    "properties": ("an object", _is(dict)),
    "required": ("a list of names", _are_strings),
    **dict.fromkeys(["enum", "allOf", "anyOf", "oneOf", "prefixItems"], _LIST),
    **dict.fromkeys(["$ref", "pattern", "format"], _STRING),
    **dict.fromkeys(["minimum", "maximum"], _NUMBER),
    **dict.fromkeys(["exclusiveMinimum", "exclusiveMaximum"], _EXCLUSIVE),
    **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], _COUNT),
    **dict.fromkeys(["additionalProperties", "additionalItems", "propertyNames", "not"], _SCHEMA),
}

# Each keyword with the values that are accepted: they say nothing or, for `not`, forbid all.
_REFUSED: dict[str, tuple[Any, ...]] = {
    "not": ({}, True, False),
    "uniqueItems": (False,),
    "minProperties": (0,),
    **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties"], ({}, True)),
    **dict.fromkeys(["patternProperties", "dependencies"], ({},)),
    **dict.fromkeys(["dependentRequired", "dependentSchemas"], ({},)),
    **dict.fromkeys(["multipleOf", "maxProperties", "if", "then", "else"], ()),
    **dict.fromkeys(["contains", "minContains", "maxContains"], ()),
    **dict.fromkeys(["$dynamicRef", "$recursiveRef"], ()),
}


def check(schema: dict[str, Any], pointer: str) -> None:
    for keyword, value in schema.items():
        if keyword in _REFUSED and value not in _REFUSED[keyword]:
            raise refusal(keyword, pointer, "it can't be enforced while decoding; leave it out")
        if keyword in ENFORCED and not ENFORCED[keyword][1](value):
            raise refusal(keyword, pointer, f"it must be {ENFORCED[keyword][0]}")
