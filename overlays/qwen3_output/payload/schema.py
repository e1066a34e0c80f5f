"""Which JSON types a tool's schema allows a parameter. Any malformed part is passed over."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

_TYPE_OF = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_BRANCHES = ("anyOf", "oneOf", "allOf")


def schemas_by_name(tools: Iterable[Any]) -> dict[str, Any]:
    """From a request's `tools`."""
    functions = (tool.get("function", tool) for tool in tools if isinstance(tool, dict))
    return {
        str(function.get("name")): function.get("parameters")
        for function in functions
        if isinstance(function, dict)
    }


def parameter_types(root: Any, name: str) -> frozenset[str]:
    owners = list(_expand([root], root))
    declared = [
        owner["properties"][name]
        for owner in owners
        if isinstance(owner.get("properties"), dict) and name in owner["properties"]
    ]
    schemas = declared or [owner.get("additionalProperties") for owner in owners]
    types = frozenset(kind for schema in _expand(schemas, root) for kind in _own_types(schema))
    return types if types & set(_TYPE_OF.values()) else frozenset(["string"])


def _own_types(schema: dict[str, Any]) -> list[str]:
    stated = schema.get("type")
    if stated is not None:
        kinds = stated if isinstance(stated, list) else [stated]
    else:
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        kinds = [_TYPE_OF.get(type(v)) for v in values] if isinstance(values, list) else []
    if kinds and schema.get("nullable") is True:
        kinds = [*kinds, "null"]
    return [kind.lower() for kind in kinds if isinstance(kind, str)]


def _expand(schemas: list[Any], root: Any) -> Iterator[dict[str, Any]]:
    """The schemas, and all that they refer or branch to, each once."""
    pending, seen = list(schemas), set()
    while pending:
        schema = pending.pop()
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield schema
        pending.append(_follow(schema.get("$ref"), root))
        # A stated type holds whatever the branches say.
        if "type" not in schema or schema is root:
            for keyword in _BRANCHES:
                if isinstance(schema.get(keyword), list):
                    pending += schema[keyword]


def _follow(reference: Any, root: Any) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    node = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        if not isinstance(node, dict):
            return None
        node = node.get(step.replace("~1", "/").replace("~0", "~"))
    return node
