"""Translate a request as today's clients send it into the fields that the release has."""

# pydantic evaluates these annotations, so they are written as Python 3.9 can.

import json
from typing import Any

from pydantic import TypeAdapter, ValidationError, model_validator

from ..history import checked_messages
from ..request_fields import ThinkingFields, read_allowed_tools, tool_name
from ..surrogates import replace_lone_surrogates

# These are for a provider's own bookkeeping, and ask nothing of the answer.
_BOOKKEEPING = (
    *("store", "metadata", "service_tier", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_retention"),
)
_UPSTREAM = ("reasoning_effort", "thinking_token_budget")  # Some releases have these as well.
_extended: Any = None


def chat_request_class() -> Any:
    """The release's own, wherever it keeps it."""
    return _extended


def extend_chat_request(base: Any) -> Any:
    class Request(base):
        __module__, __qualname__, __doc__ = base.__module__, base.__qualname__, base.__doc__

        messages: list[dict[str, Any]]  # vLLM's type checks lazily, and refuses a call's `index`.
        _unlisted_tools: Any = ()  # See `bridge`.
        _effort: Any = None  # As it was asked for. The release's field may take fewer levels.

        @model_validator(mode="wrap")
        @classmethod
        def _translate(cls, data: Any, validate: Any) -> Any:
            if not isinstance(data, dict):
                return validate(data)
            request = validate(_translated(data, base.model_fields))
            request.messages = _without_surrogates(checked_messages(request.messages))
            request._effort = data.get("reasoning_effort")
            return request

    global _extended
    Request.__name__, _extended = base.__name__, Request
    return Request


def _translated(given: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    given, allowed = read_allowed_tools(given)
    if allowed:  # vLLM's grammars take all the tools or one, so the model is shown no others.
        given = {**given, "tools": [tool for tool in given["tools"] if tool_name(tool) in allowed]}
    thinking = ThinkingFields.model_validate(_thinking_fields(given, fields))
    data = {
        key: value
        for key, value in given.items()
        if key not in thinking.model_fields_set
        and (key in fields or (value is not None and key not in _BOOKKEEPING))
    }
    if thinking.reasoning_effort and _takes(
        fields.get("reasoning_effort"), thinking.reasoning_effort
    ):
        data["reasoning_effort"] = thinking.reasoning_effort

    values = data.get("chat_template_kwargs") or {}
    if thinking.wants_thinking is not None and isinstance(values, dict):
        data["chat_template_kwargs"] = {"enable_thinking": thinking.wants_thinking, **values}
    if thinking.budget is not None and thinking.wants_thinking is not False:
        if "thinking_token_budget" not in fields:
            raise ValueError("This release of vLLM can't hold thinking to a budget.")
        data["thinking_token_budget"] = thinking.budget
    if "max_completion_tokens" in data and "max_completion_tokens" not in fields:
        data["max_tokens"] = data.pop("max_completion_tokens")
    return data


def _without_surrogates(messages: list[dict[str, Any]]) -> Any:
    written = json.dumps(messages, default=str).encode()  # vLLM's routes may pass any object.
    mended = replace_lone_surrogates(written)
    return messages if mended == written else json.loads(mended)


def _thinking_fields(given: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """The request's thinking fields, less those to which a fork gives a meaning of its own."""
    chosen = {key: given[key] for key in ThinkingFields.model_fields if key in given}
    for key, value in list(chosen.items()):
        is_shared = key in _UPSTREAM and _takes(ThinkingFields.model_fields[key], value)
        if not is_shared and _takes(fields.get(key), value):
            del chosen[key]
    return chosen


def _takes(field: Any, value: Any) -> bool:
    if field is None:
        return False
    try:
        TypeAdapter(field.annotation).validate_python(value)
    except ValidationError:
        return False
    return True
