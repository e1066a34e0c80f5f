"""Translate a request as today's clients send it into the release's own words."""

# pydantic evaluates these annotations, so they are written as Python 3.9 can.

import json
from typing import Any

from pydantic import TypeAdapter, ValidationError, model_validator

from ..allowed_tools import name_of, read_allowed_tools
from ..history import checked_messages
from ..surrogates import replace_lone_surrogates
from ..thinking import ThinkingFields

# These are for a provider's own bookkeeping, and ask nothing of the answer.
_BOOKKEEPING = (
    *("store", "metadata", "service_tier", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_retention"),
)
_UPSTREAM = ("reasoning_effort", "thinking_token_budget")  # Some releases have these as well.


def extend_chat_request(theirs: Any) -> Any:
    class Request(theirs):
        __module__, __qualname__, __doc__ = theirs.__module__, theirs.__qualname__, theirs.__doc__

        messages: list[dict[str, Any]]  # Theirs checks lazily, and refuses an `index` in a call.

        @model_validator(mode="wrap")
        @classmethod
        def _translate(cls, data: Any, validate: Any) -> Any:
            if not isinstance(data, dict):
                return validate(data)
            request = validate(_in_their_words(data, theirs.model_fields))
            request.messages = _whole(checked_messages(request.messages))
            return request

    Request.__name__ = theirs.__name__
    return Request


def _in_their_words(given: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    given, allowed = read_allowed_tools(given)
    if allowed:  # Their grammars take all the tools or one, so the model is shown no others.
        given = {**given, "tools": [tool for tool in given["tools"] if name_of(tool) in allowed]}
    wish = ThinkingFields.model_validate(_to_translate(given, fields))
    data = {
        key: value
        for key, value in given.items()
        if key not in wish.model_fields_set
        and (key in fields or (value is not None and key not in _BOOKKEEPING))
    }
    if wish.reasoning_effort and _takes(fields.get("reasoning_effort"), wish.reasoning_effort):
        data["reasoning_effort"] = wish.reasoning_effort

    values = data.get("chat_template_kwargs") or {}
    if wish.wants_thinking is not None and isinstance(values, dict):
        data["chat_template_kwargs"] = {"enable_thinking": wish.wants_thinking, **values}
    if wish.budget is not None and wish.wants_thinking is not False:
        if "thinking_token_budget" not in fields:
            raise ValueError("This release of vLLM can't hold thinking to a budget.")
        data["thinking_token_budget"] = wish.budget
    if "max_completion_tokens" in data and "max_completion_tokens" not in fields:
        data["max_tokens"] = data.pop("max_completion_tokens")
    return data


def _whole(messages: list[dict[str, Any]]) -> Any:
    written = json.dumps(messages, default=str).encode()  # Their own code may pass any object.
    mended = replace_lone_surrogates(written)
    return messages if mended == written else json.loads(mended)


def _to_translate(given: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """The words for thinking, but for those to which a fork gives a meaning of its own."""
    words = {key: given[key] for key in ThinkingFields.model_fields if key in given}
    for key, value in list(words.items()):
        is_shared = key in _UPSTREAM and _takes(ThinkingFields.model_fields[key], value)
        if not is_shared and _takes(fields.get(key), value):
            del words[key]
    return words


def _takes(field: Any, value: Any) -> bool:
    if field is None:
        return False
    try:
        TypeAdapter(field.annotation).validate_python(value)
    except ValidationError:
        return False
    return True
