"""For a schema that isn't strict: a wider one in the place of what can't be enforced."""

from __future__ import annotations

from typing import Any

from vllm._overlays.qwen3_output.schema import known_types, listed, properties_of, subschemas

from .keywords import ENFORCED


def relaxed(schema: dict[str, Any]) -> dict[str, Any]:
    """Relax one level of a schema. Unenforced keywords stay, since they still imply a type."""
    body = {k: v for k, v in schema.items() if k not in ENFORCED or ENFORCED[k][1](v)}
    if kinds := known_types(schema.get("type")):
        body["type"] = kinds
    if body.get("not") not in ({}, True):
        body.pop("not", None)
    if by_pattern := subschemas(body.get("patternProperties")):
        body["additionalProperties"] = {
            "anyOf": [*by_pattern, body.get("additionalProperties", False)]
        }
    # Undeclared names are never written, so those that only a condition declares are declared here.
    conditional = [body.get(keyword) for keyword in ("if", "then", "else")]
    conditional += subschemas(body.get("dependentSchemas")) + subschemas(body.get("dependencies"))
    if names := [name for branch in conditional for name in properties_of(branch)]:
        body["properties"] = {**dict.fromkeys(names, True), **properties_of(body)}
    return body


def outline(root: Any, types: dict[str, frozenset[str]]) -> dict[str, Any]:
    """A tool's parameters by their names and types alone."""
    return {
        "properties": {name: {"type": sorted(kinds)} for name, kinds in types.items()},
        "required": [name for name in types if name in listed(root.get("required"))],
        "additionalProperties": bool(root.get("additionalProperties")),
    }
