"""Bring a conversation into the shape that vLLM and the chat template take."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Iterator
from typing import Any

from .surrogates import replace_lone_surrogates
from .system_messages import text_of, with_one_system

Message = dict[str, Any]

_PROBE = "<probe>"
_TEXTS = ("text", "refusal")  # The types of part that hold no media.


def checked_messages(messages: list[Message]) -> list[Message]:
    if not messages:
        raise ValueError("There must be at least one message.")
    return [_checked(message, f"messages[{index}]") for index, message in enumerate(messages)]


def check_parts(messages: list[Message]) -> None:
    """For 0.6.3. Later releases also take shorter forms of a part, and check parts themselves."""
    for place, part in _parts(messages):
        kind = part.get("type") if isinstance(part, dict) else None
        if not isinstance(kind, str) or (kind in _TEXTS and not isinstance(part.get(kind), str)):
            raise ValueError(f"Each part of {place}.content needs a `type`, and a text its `text`.")


def refuse_media(messages: list[Message]) -> None:
    for place, part in _parts(messages):
        if (kind := part["type"]) not in _TEXTS:
            why = "but this model is served for text only"
            raise ValueError(f"{place} has a part of type {kind}, {why}.")


def may_need_rearranging(request: Any, handler: Any) -> bool:
    """Not where the server's template is unused: gpt-oss has none, and a request may bring one."""
    if request.chat_template or getattr(handler, "use_harmony", False):
        return False
    roles = [message["role"] for message in request.messages]
    return "developer" in roles or "system" in roles[1:] or _lacks_question(request.messages)


def for_template(messages: list[Message], tokenizer: Any, template: str | None) -> list[Message]:
    """Qwen3.5's templates want no developer, one system message at the start, and a question."""
    messages = _with_one_system(messages, tokenizer, template)
    if not _lacks_question(messages) or _renders(tokenizer, template, "assistant"):
        return messages
    start = next(place for place, message in enumerate(messages) if message["role"] != "system")
    return [*messages[:start], {"role": "user", "content": ""}, *messages[start:]]


def _lacks_question(messages: list[Message]) -> bool:
    """Whether there are turns but no question, as when an agent has trimmed its history."""
    turns = [message for message in messages if message["role"] not in ("system", "developer")]
    return bool(turns) and not any(map(_is_question, turns))


def _is_question(message: Message) -> bool:
    text = text_of(message).strip()
    is_result = text.startswith("<tool_response>") and text.endswith("</tool_response>")
    return message["role"] == "user" and not is_result


def _with_one_system(
    messages: list[Message], tokenizer: Any, template: str | None
) -> list[Message]:
    has_developer = any(message["role"] == "developer" for message in messages)
    if has_developer and not _renders(tokenizer, template, "user", "developer", "user"):
        messages = [{**m, "role": "system"} if m["role"] == "developer" else m for m in messages]
    is_late = any(message["role"] == "system" for message in messages[1:])
    if not is_late or _renders(tokenizer, template, "user", "system", "user"):
        return messages
    # A user's turn would end a tool loop, whose reasoning the template then drops.
    takes_two_questions = _renders(tokenizer, template, "user", "user")
    return with_one_system(messages, ["tool"] if takes_two_questions else ["tool", "user"])


@functools.lru_cache(maxsize=32)
def _renders(tokenizer: Any, template: str | None, *roles: str) -> bool:
    """Whether the template shows the middle message of a conversation with these roles.

    A template that hides even a lone user's can't be judged, and passes: it may be a
    processor's, or give tokens.
    """

    def shows_middle(*roles: str) -> bool:
        messages = [{"role": role, "content": "?"} for role in roles]
        messages[len(roles) // 2]["content"] = _PROBE
        try:
            text = tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False)
            return _PROBE in text
        except Exception:  # A template may raise anything.
            return False

    return shows_middle(*roles) or not shows_middle("user")


def _checked(given: Message, place: str) -> Message:
    message = {key: value for key, value in given.items() if value is not None}
    if not isinstance(message.get("role"), str):
        raise ValueError(f"{place} needs a `role`.")
    if not isinstance(message.get("content", ""), (str, list)):
        raise ValueError(f"{place}.content must be text, a list of parts, or null.")

    newer = message.pop("reasoning", None)
    if newer is not None and not message.get("reasoning_content"):
        message["reasoning_content"] = newer
    if not isinstance(message.get("reasoning_content", ""), str):
        raise ValueError(f"The reasoning of {place} must be text.")
    if "reasoning_content" in message:  # From 0.16, vLLM reads only the newer name.
        message["reasoning"] = message["reasoning_content"]
    if "tool_calls" in message:
        if not isinstance(message["tool_calls"], list):
            raise ValueError(f"{place}.tool_calls must be a list.")
        message["tool_calls"] = [_call(call, place) for call in message["tool_calls"]]
    return message


def _call(call: Any, place: str) -> Message:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise ValueError(f"Each of {place}.tool_calls needs a `function` with a `name`.")
    arguments = closed_arguments(function.get("arguments"))
    return {
        "id": call.get("id"),
        "function": {"arguments": arguments, "name": function["name"]},
        "type": "function",
    }


def closed_arguments(given: Any) -> str:
    """A JSON object as text, which vLLM turns into the mapping that templates need."""
    value = given
    while isinstance(value, str):  # Some clients encode the text once more.
        value = _decoded(value)
    mapping = value if isinstance(value, dict) else {"arguments": value} if value else {}
    return json.dumps(
        json.loads(replace_lone_surrogates(json.dumps(mapping).encode())), ensure_ascii=False
    )


def _decoded(text: str) -> Any:
    for ending in ("", "}", '"}', '""}', '"'):  # A call that max_tokens cut was left open.
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(text + ending)
    return {"arguments": text} if text.strip() else {}


def _parts(messages: list[Message]) -> Iterator[tuple[str, Any]]:
    for index, message in enumerate(messages):
        if isinstance(message.get("content"), list):
            yield from ((f"messages[{index}]", part) for part in message["content"])
