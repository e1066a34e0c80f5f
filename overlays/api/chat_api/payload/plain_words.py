"""Say in a sentence or two what pydantic found wrong with a request."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

_MAX_PROBLEMS, _MAX_FIELDS = 50, 3  # How many of pydantic's are read, and how many fields named.
_NO_OBJECT = ("model_type", "model_attributes_type", "dict_type", "is_instance_of")


def in_plain_words(problems: Sequence[Mapping[str, Any]], body: Any) -> str:
    """pydantic has a problem for each member of a union, and quotes the input in each."""
    found: dict[str, list[Mapping[str, Any]]] = {}
    for problem in problems[:_MAX_PROBLEMS]:
        found.setdefault(_field(problem, body), []).append(problem)
    # Of a union's members, the one that got furthest into the value is the one that was meant.
    innermost = [
        field
        for field in found
        if not any(other.startswith((f"{field}.", f"{field}[")) for other in found)
    ]
    return " ".join(_sentence(field, found[field]) for field in innermost[:_MAX_FIELDS])


def _field(problem: Mapping[str, Any], body: Any) -> str:
    """The path through the body, without the names that pydantic gives a union's members."""
    path, value, steps = "", body, problem["loc"]
    for place, step in enumerate(steps, 1):
        if isinstance(value, list) and isinstance(step, int):
            path, value = f"{path}[{step}]", value[step] if step < len(value) else None
        elif isinstance(value, dict) and step in value:
            path, value = f"{path}.{str(step)[:64]}", value[step]
        elif problem["type"] == "missing" and place == len(steps) and step != "body":
            path = f"{path}.{step}"
    return path.removeprefix(".")


def _sentence(field: str, problems: list[Mapping[str, Any]]) -> str:
    subject = f"`{field}`" if field else "The body"
    for problem in problems:
        if problem["type"] == "value_error":  # A validator's own message.
            reason: str = problem["msg"].removeprefix("Value error, ")
            return reason if not field or field in reason else f"{subject}: {reason}"
        if problem["type"] == "json_invalid":
            return f"The body is not JSON: {problem['ctx']['error']}."
        if problem["type"] == "missing":
            return f"{subject} is missing."
    expected = dict.fromkeys(map(_expectation, problems))
    return f"{subject} {' or '.join(expected)}.".replace(" or should be ", " or ")


def _expectation(problem: Mapping[str, Any]) -> str:
    if problem["type"] in _NO_OBJECT:
        return "should be an object"
    _, should, rest = problem["msg"].partition("should ")
    return should + rest if should else f"is refused: {problem['msg']}"
