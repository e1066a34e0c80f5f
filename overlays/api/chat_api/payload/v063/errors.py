"""Errors in plain words, with OpenAI's code where clients act on one."""

# pydantic evaluates these annotations, so they are written as Python 3.9 can.

import re
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any, Optional

from fastapi.responses import JSONResponse
from vllm.entrypoints.openai import protocol

_TOO_LONG = re.compile("maximum context length|longer than the maximum model length")
_MAX_PROBLEMS, _MAX_FIELDS = 50, 3  # How many of pydantic's are read, and how many fields named.
_NO_OBJECT = ("model_type", "model_attributes_type", "dict_type", "is_instance_of")


class _ErrorWithCode(protocol.ErrorResponse):
    """vLLM's `code` is the status. OpenAI's clients read `error` first, where there is one."""

    error: dict[str, Optional[str]]


def with_code(response: protocol.ErrorResponse) -> protocol.ErrorResponse:
    if not _TOO_LONG.search(response.message):
        return response
    error = {
        "message": response.message,
        "type": "invalid_request_error",
        "param": response.param,
        "code": "context_length_exceeded",
    }
    return _ErrorWithCode(**{**response.model_dump(), "error": error})


def respond(
    message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST, kind: str = "BadRequestError"
) -> JSONResponse:
    error = protocol.ErrorResponse(message=message, type=kind, code=status.value)
    return JSONResponse(with_code(error).model_dump(), status_code=status.value)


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
