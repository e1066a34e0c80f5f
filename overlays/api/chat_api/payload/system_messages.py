"""Keep system messages from changing a prompt's start, which would empty the prefix cache."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection
from typing import Any

Message = dict[str, Any]

_BILLING = re.compile(r"\Ax-anthropic-billing-header:(?: *[\w-]+=[^;\n]*;?)*\s*")


def without_billing_header(messages: list[Message]) -> list[Message]:
    """Claude Code opens the system prompt with a line for Anthropic's books, which changes."""
    if not messages or messages[0]["role"] != "system":
        return messages
    content = messages[0].get("content") or ""
    text = content if isinstance(content, str) else text_of({"content": content[:1]})
    if not _BILLING.match(text):
        return messages
    rest: Any = _BILLING.sub("", text)
    if isinstance(content, list):
        rest = [_part(rest), *content[1:]] if rest else content[1:]
    if not rest and messages[1:]:
        return messages[1:]
    return [{**messages[0], "content": rest or ""}, *messages[1:]]


def with_one_system(messages: list[Message], hosts: Collection[str]) -> list[Message]:
    """Join the system messages that open the chat. A later one stays where it stands, in tags.

    It goes into a neighbour whose role is one of `hosts`, or else becomes a user's turn.
    """
    result: list[Message] = []
    note = ""
    for is_system, run in itertools.groupby(messages, lambda m: m["role"] == "system"):
        if not is_system:
            first, *others = run
            if note and first["role"] in hosts:
                first = _joined(first, note, first.get("content"))
            elif note:
                result.append({"role": "user", "content": note})
            result += [first, *others]
            note = ""
            continue
        text = "\n\n".join(filter(None, map(text_of, run)))
        tagged = f"<system>\n{text}\n</system>"
        if not result:
            result.append({"role": "system", "content": text})
        elif text and result[-1]["role"] in hosts:
            result[-1] = _joined(result[-1], result[-1].get("content"), tagged)
        elif text:
            note = tagged
    return [*result, {"role": "user", "content": note}] if note else result


def _joined(message: Message, *contents: Any) -> Message:
    given = list(filter(None, contents))
    if all(isinstance(content, str) for content in given):
        return {**message, "content": "\n\n".join(given)}
    lists = ([_part(content)] if isinstance(content, str) else content for content in given)
    return {**message, "content": [part for parts in lists for part in parts]}


def _part(text: str) -> Message:
    return {"type": "text", "text": text}


def text_of(message: Message) -> str:
    content = message.get("content", "")
    if isinstance(content, str):
        return content
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "\n".join(text for text in texts if isinstance(text, str))
