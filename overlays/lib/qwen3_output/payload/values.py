"""Turn a parameter's text into JSON."""

from __future__ import annotations

import json

from .literals import read_literal

MAX_TYPED = 32 * 1024 * 1024  # Characters. A longer value is passed on as a string.
_HEAD = 16  # Characters that show whether a value can be anything but a string.
_OPENERS = {"object": "{", "array": "[(", "integer": "+-.0123456789", "number": "+-.0123456789"}

_quote = json.JSONEncoder(ensure_ascii=False).encode


class Value:
    """Strings stream as they arrive. Anything else waits until it is whole, and known to fit."""

    def __init__(self, types: frozenset[str]) -> None:
        self._types = types
        self._is_new = True
        self._is_string = False
        self._pieces: list[str] = []
        self._length = 0

    def feed(self, text: str) -> str:
        """Take more text, and return the JSON that is now certain."""
        if self._is_string:
            return _quote(text)[1:-1]
        if self._is_new:
            self._is_new = False
            text = text.removeprefix("\n")
        self._pieces.append(text)
        was, self._length = self._length, self._length + len(text)
        if (
            self._types == {"string"}
            or self._length > MAX_TYPED
            or (was < _HEAD <= self._length and not self._may_be_typed())
        ):
            return self.flush_as_string()
        return ""

    def close(self) -> str:
        if self._is_string:
            return '"'
        text = "".join(self._pieces)
        return _typed(text, self._types) or _quote(text)

    def flush_as_string(self) -> str:
        """The held text as an open JSON string, so that none is lost and the call stays open."""
        if self._is_string:
            return ""
        self._is_string = True
        return _quote("".join(self._pieces))[:-1]

    def _may_be_typed(self) -> bool:
        head = "".join(self._pieces)[:_HEAD].strip()
        openers = "".join(_OPENERS.get(kind, "") for kind in self._types)
        return len(head) <= len("false") or head[0] in openers


def _typed(text: str, types: frozenset[str]) -> str | None:
    literal = read_literal(text) if types != {"string"} else None
    if literal is None:
        return None
    if literal.kind == "null" and "string" in types and text.strip() != "null":
        return None  # "None" is a likely thing to say.
    if literal.kind == "number" and "integer" in types and literal.as_integer:
        return literal.as_integer
    return literal.json if literal.kind in types and literal.kind != "string" else None
