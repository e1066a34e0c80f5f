"""Take fields that the tree doesn't know, at any depth of any request, as current vLLM does."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

from pydantic import AliasChoices, AliasPath, model_validator
from vllm.logger import init_logger

logger = init_logger(__name__)

_MAX_LOGGED, _MAX_NAME = 256, 64
_MAX_ITEMS, _MAX_TOKENS = 2**16, 2**21  # In an array, as validation blocks the event loop.

_A_FORMAT = "Use `response_format` of type json_schema, or a guided_* field."
# Ignoring one of these fields would give the client another kind of answer than it asked for.
_REFUSED = {
    **dict.fromkeys(("functions", "function_call"), "Use `tools` and `tool_choice`."),
    **dict.fromkeys(("structured_outputs", "structural_tag", "grammar", "regex"), _A_FORMAT),
    **dict.fromkeys(("ebnf", "json_schema", "schema"), _A_FORMAT),
    **dict.fromkeys(("bad_words", "allowed_token_ids", "logits_processors"), "Use `logit_bias`."),
    "audio": "This server answers with text only.",
    "input_schema": "Use `parameters`.",
    "moderation": "This server moderates nothing.",
    "prompt_embeds": "Use `prompt`.",
    "stop_sequences": "Use `stop`.",
    "web_search_options": "This server can't search the web.",
}

_logged: set[str] = set()


def allow_unknown_fields(base: Any) -> Any:
    """Decorates OpenAIBaseModel. A subclass's validators see the fields before they are dropped."""

    class Lenient(base):
        __module__, __qualname__, __doc__ = base.__module__, base.__qualname__, base.__doc__

        @model_validator(mode="before")
        @classmethod
        def _without_unknown_fields(cls: Any, data: Any) -> Any:
            if not isinstance(data, dict):
                return data
            if cls.__name__.endswith("Request"):
                data = _checked_request(cls, data)
            known = _names(cls)
            # Where a tree keeps unknown fields, its code may read them.
            if data.keys() <= known or cls.model_config.get("extra") == "allow":
                return data
            for name in data.keys() - known:
                ignore(name, data[name])
            return {name: value for name, value in data.items() if name in known}

    Lenient.__name__ = base.__name__
    return Lenient


def ignore(name: str, value: Any) -> None:
    """Log an unknown field once, or raise ValueError if ignoring it would change the answer."""
    if value is None:
        return
    is_unset = value in (False, "", [], "none") or (value == {} and name != "web_search_options")
    if name in _REFUSED and not is_unset:
        raise ValueError(f"`{name}` is not supported. {_REFUSED[name]}")
    name = name[:_MAX_NAME]
    if name not in _logged and len(_logged) < _MAX_LOGGED:
        _logged.add(name)
        last = " No more unknown fields will be logged." if len(_logged) == _MAX_LOGGED else ""
        logger.warning("Requests have the unknown field %r, which is ignored.%s", name, last)


def _checked_request(model: Any, data: dict[str, Any]) -> dict[str, Any]:
    for name, value in data.items():
        if isinstance(value, (list, dict)):
            _check_length(name, value)
            _check_length(name, [item for row in value if isinstance(row, list) for item in row])
    # To OpenAI a null means the default, in every field.
    plain = _never_null(model)
    return {name: value for name, value in data.items() if value is not None or name not in plain}


def _check_length(name: str, items: Collection[Any]) -> None:
    """Refuse a huge array early, since pydantic would write an error for each wrong item."""
    if len(items) > _MAX_ITEMS:
        most = _MAX_TOKENS if set(map(type, items)) == {int} else _MAX_ITEMS
        if len(items) > most:
            raise ValueError(f"`{name[:_MAX_NAME]}` has more than the limit of {most} items.")


@functools.cache
def _never_null(model: Any) -> frozenset[str]:
    fields = model.model_fields.items()
    return frozenset(name for name, field in fields if field.annotation in (bool, int, float))


@functools.cache
def _names(model: Any) -> frozenset[Any]:
    names = set(model.model_fields)
    for field in model.model_fields.values():
        given = field.validation_alias
        for alias in given.choices if isinstance(given, AliasChoices) else [given]:
            names.add(alias.path[0] if isinstance(alias, AliasPath) else alias)
    return frozenset(names)
