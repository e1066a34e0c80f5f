"""What a row asks, in the forms of common data sets: OpenAI's, ShareGPT's, Alpaca's and others."""

import contextlib
import json
import math
from typing import Any

from patcher.client.wire import Json
from patcher.errors import BadInput

_CHAT_KEYS = ("messages", "conversations", "conversation")
_TEXT_KEYS = (  # The first of these keys that a row has is its prompt.
    *("messages", "prompt", "question", "instruction", "text"),
    *("conversations", "conversation", "turns", "query", "problem", "input"),
)
_MATERIAL_KEYS = ("input", "context")  # What an instruction or a question is about.
_SYSTEM_KEYS = ("system", "system_prompt")
_ALWAYS_READ = (*_SYSTEM_KEYS, "history", "tools", "image", "images", "family")
_SHAREGPT_ROLES = {"human": "user", "observation": "tool", "function_response": "tool"}
_SHAREGPT_ROLES |= dict.fromkeys(("gpt", "chatgpt", "bard", "bing", "function_call"), "assistant")


def text_key(row: Json) -> str | None:
    return next((key for key in _TEXT_KEYS if _is_given(row.get(key))), None)


def is_message(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role", value.get("from")), str)


def asked_by(row: Json, place: str) -> str | list[Json]:
    """A row's prompt: a user's text if that is all, or else messages."""
    key = text_key(row)
    if key is None:
        found = ", ".join(map(repr, row)) or "no key"
        raise BadInput(f"{place}: expected text in one of {', '.join(_TEXT_KEYS)}; found {found}")
    asked = _decoded(row[key]) if key in _CHAT_KEYS else row[key]
    if key == "turns" and isinstance(asked, list) and isinstance(asked[0], str):
        asked = asked[0]  # Later turns follow answers that the file doesn't have.
    if isinstance(asked, str):
        material = (_as_text(row[name]) for name in _MATERIAL_KEYS if _is_given(row.get(name)))
        # An instruction never holds its input, but a prompt may have been made from both.
        is_made = key in ("prompt", "text", "input")
        asked = "\n\n".join(
            [asked, *(part for part in material if not (is_made and part in asked))]
        )
        messages = [{"role": "user", "content": asked}]
    elif isinstance(asked, list) and asked and all(map(is_message, asked)):
        asked = messages = list(map(_in_openai_form, asked))
    else:
        raise BadInput(f"{place}: expected a text, or a list of messages with a `role` each")
    earlier = _history(row, place)
    system = next((row[name] for name in _SYSTEM_KEYS if _is_given(row.get(name))), None)
    if system and all(message["role"] != "system" for message in (*earlier, *messages)):
        earlier.insert(0, {"role": "system", "content": system})
    return [*earlier, *messages] if earlier else asked


def tools_of(row: Json, place: str) -> list[Json] | None:
    tools = _decoded(row["tools"]) if _is_given(row.get("tools")) else []
    if not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise BadInput(f"{place}: `tools`: expected a list of objects, found {str(tools)[:40]}")
    return [
        {"type": "function", "function": tool} if "name" in tool and "type" not in tool else tool
        for tool in tools
    ] or None


def unread_keys(row: Json) -> list[str]:
    key = text_key(row)
    is_text = key not in _CHAT_KEYS and (key == "turns" or isinstance(row.get(key or ""), str))
    read = (key, *_ALWAYS_READ, *(_MATERIAL_KEYS if is_text else ()))
    return [name for name in row if name not in read and _is_given(row[name])]


def _history(row: Json, place: str) -> list[Json]:
    turns = row["history"] if _is_given(row.get("history")) else []
    messages: list[Json] = []
    for turn in turns if isinstance(turns, list) else [turns]:
        match turn:
            case [str(question), str(answer)]:
                messages.append({"role": "user", "content": question})
                messages.append({"role": "assistant", "content": answer})
            case _ if is_message(turn):
                messages.append(_in_openai_form(turn))
            case _:
                raise BadInput(
                    f"{place}: `history`: expected messages, or [question, answer] pairs"
                )
    return messages


def _in_openai_form(message: Json) -> Json:
    if "role" in message:
        return message
    speaker = message["from"].lower()
    return {"role": _SHAREGPT_ROLES.get(speaker, speaker), "content": message.get("value")}


def _is_given(value: object) -> bool:
    """Whether a cell has a value. An empty one is exported as null, as blanks or as NaN."""
    if isinstance(value, str):
        return bool(value.strip())
    return value not in (None, [], {}) and not (isinstance(value, float) and math.isnan(value))


def _decoded(value: Any) -> Any:
    """A table's column may hold a list as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
