"""Which JSON types a tool's schema allows a parameter. Any malformed part is passed over.

The grammar reads schemas with these functions too, so that it writes only what is parsed back.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
# JSON Schema's type names, and those that hand-written schemas take from programming languages.
_TYPE_NAMED = {
    **{kind: kind for kind in JSON_TYPES.values()},
    **{python.__name__: kind for python, kind in JSON_TYPES.items()},
    "double": "number",
    "long": "integer",
    "tuple": "array",
}
# The keywords that speak of one type only, and so imply it where none is stated.
_IMPLYING = {
    "number": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    "string": ("minLength", "maxLength", "pattern"),
    "array": ("items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains"),
    "object": (
        *("properties", "required", "additionalProperties", "propertyNames"),
        *("patternProperties", "minProperties", "maxProperties", "dependentRequired"),
    ),
}
_BRANCHES = ("anyOf", "oneOf", "allOf", "then", "else")
_INDEX = re.compile("0|[1-9][0-9]{0,8}")


def schemas_by_name(tools: Iterable[Any]) -> dict[str, Any]:
    functions = (tool.get("function", tool) for tool in tools if isinstance(tool, dict))
    return {
        str(function.get("name")): function.get("parameters")
        for function in functions
        if isinstance(function, dict)
    }


class Parameters:
    """A tool's parameters, as the parser sees them."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self.owners = list(_expand([root], root))  # Each schema that may declare a parameter.

    @functools.cached_property
    def names(self) -> set[str]:
        return {name for owner in self.owners for name in properties_of(owner)}

    def types(self, name: str | None) -> frozenset[str]:
        """The types that the parser tries. They may be more, or fewer, than the schema allows."""
        own = [found[name] for found in map(properties_of, self.owners) if name in found]
        if not own:
            own = [owner.get("additionalProperties") for owner in self.owners]
            own += [s for owner in self.owners for s in subschemas(owner.get("patternProperties"))]
        schemas = list(_expand(own, self._root))
        types = {kind for schema in schemas for kind in _stated_types(schema)}
        is_stated = bool(types - {"null"})
        for schema in schemas:
            # Keywords beside branches narrow the types that those state, and add none.
            has_branches = any(keyword in schema for keyword in ("$ref", *_BRANCHES))
            if not _stated_types(schema) and not (has_branches and is_stated):
                types.update(implied_types(schema))
        if not types - {"null"}:
            defaults = (schema.get("default") for schema in schemas)
            types.update(kind for value in defaults for kind in _types_like(value))
        if types and any(schema.get("nullable") is True for schema in schemas):
            types.add("null")
        return frozenset(types or ["string"])


def known_types(stated: Any) -> list[str]:
    """The value of a `type`, in JSON Schema's names."""
    names = (name.lower() for name in listed(stated) if isinstance(name, str))
    return [_TYPE_NAMED[name] for name in names if name in _TYPE_NAMED]


def implied_types(schema: dict[str, Any]) -> list[str]:
    # In draft 3, `required: true` says that this parameter must be given.
    given = {key for key in schema if key != "required" or isinstance(schema[key], list)}
    return [kind for kind, keywords in _IMPLYING.items() if not given.isdisjoint(keywords)]


def _stated_types(schema: dict[str, Any]) -> list[str]:
    if kinds := known_types(schema.get("type")):
        return kinds
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return [JSON_TYPES.get(type(v), "string") for v in values] if isinstance(values, list) else []


def _types_like(default: Any) -> list[str]:
    """A default shows one type that is meant, and rules out no other."""
    kind = JSON_TYPES.get(type(default), "null")
    return [] if kind == "null" else ["number" if kind == "integer" else kind, "string"]


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def properties_of(schema: Any) -> dict[Any, Any]:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    return properties if isinstance(properties, dict) else {}


def subschemas(by_name: Any) -> list[Any]:
    return list(by_name.values()) if isinstance(by_name, dict) else []


def _expand(schemas: list[Any], root: Any) -> Iterator[dict[str, Any]]:
    """The schemas, and all that they refer or branch to, each once."""
    pending, seen = list(schemas), set()
    while pending:
        schema = pending.pop()
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield schema
        pending.append(follow(schema.get("$ref"), root))
        # A stated type holds whatever the branches say.
        if "type" not in schema or schema is root:
            for keyword in _BRANCHES:
                pending += listed(schema.get(keyword))


def follow(reference: Any, root: Any) -> Any:
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    node = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(node, dict):
            node = node.get(step.replace("~1", "/").replace("~0", "~"))
        elif isinstance(node, list) and _INDEX.fullmatch(step) and int(step) < len(node):
            node = node[int(step)]
        else:
            return None
    return node
