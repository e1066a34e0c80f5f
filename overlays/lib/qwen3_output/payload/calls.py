"""Tell tool calls from prose, and turn their parameters into JSON as they arrive."""

from __future__ import annotations

import json
import re
from typing import Any, Protocol

from .schema import Parameters
from .tags import LINE_START, MAX_NAME, MAYBE_NEWLINE, NAME, SPACE, Tags
from .values import Value


class Sink(Protocol):
    """Each character of the input goes to `prose` or to `markup`, in order."""

    def prose(self, text: str) -> None: ...
    def markup(self, text: str) -> None: ...
    def call(self, name: str) -> None: ...
    def arguments(self, text: str) -> None: ...


_CALLS = (
    ("call", ("<tool_call>", SPACE, "<function=", NAME, ">")),
    ("call", (LINE_START, "<function=", NAME, ">")),
)
_PARAMETER = ("parameter", ("<parameter=", NAME, ">"))
_END_FUNCTION = ("end function", ("</function>",))
_END_CALL = ("end call", ("</tool_call>",))
_IN_A_CALL = (_PARAMETER, _END_FUNCTION, _END_CALL)

_PROSE = Tags(*_CALLS)
_CALL = Tags(*_CALLS, *_IN_A_CALL)
_AFTER_FUNCTION = Tags(*_CALLS, _END_CALL)
_VALUE = Tags(
    *(
        (kind, (MAYBE_NEWLINE, "</parameter>", SPACE, *parts))
        for kind, parts in _IN_A_CALL + _CALLS
    ),
    *((kind, ("\n", *parts)) for kind, parts in _IN_A_CALL),
)
_VALUE_AT_THE_END = re.compile(r"(\n?</parameter>\s*|\n)\Z")


class CallScanner:
    def __init__(self, schemas: dict[str, Any], sink: Sink) -> None:
        self._schemas = schemas
        self._sink = sink
        self._tags = _PROSE
        self._before = "\n"  # The character before the held text.
        self._held: list[str] = []  # Text that may be the start of a tag.
        self._in_long_gap = False
        self._function = ""
        self._comma = ""
        self._value: Value | None = None

    def feed(self, text: str) -> None:
        # Only a gap of whitespace makes a tag this long. More of it settles nothing, and
        # scanning all of it again for each piece would take quadratic time.
        if self._in_long_gap and text.isspace():
            self._held.append(text)
        elif text:
            self._scan(self._before + "".join(self._held) + text)

    def finish(self, cut: bool) -> bool:
        """Returns whether a call is left open. One that was `cut` is, so that no client runs it."""
        while rest := "".join(self._held):
            self._held = []
            if self._value and cut and rest.lstrip("\n").startswith("</parameter>"):
                self._sink.markup(rest)
                self._close_value()
            elif self._is_unfinished_markup(rest, cut):
                self._sink.markup(rest)
            else:
                self._text(rest[0])
                self._scan(rest)
        if self._value and cut:
            self._sink.arguments(self._value.flush_as_string())
        elif not cut:
            self._close_call()
        return cut and self._tags in (_CALL, _VALUE)

    def _is_unfinished_markup(self, rest: str, cut: bool) -> bool:
        if self._value:
            return not cut and _VALUE_AT_THE_END.match(rest) is not None
        is_mention = rest.rstrip() == "<tool_call>" and self._before != "\n"
        is_call = rest.startswith(("<tool_call>", "<function=")) and not is_mention
        return cut and (self._tags is not _PROSE or is_call)

    def _scan(self, text: str) -> None:
        """The first character is only context, for tags that must start a line."""
        position = 1
        while True:
            start, end, kind = self._tags.find(text, position)
            if start > position:
                tags = self._tags
                self._text(text[position:start])
                position = start
                if self._tags is not tags:
                    continue
            if kind is None:
                self._before = text[start - 1]
                self._held = [text[start:]] if start < end else []
                self._in_long_gap = end - start > MAX_NAME and text[-MAX_NAME - 1 :].isspace()
                return
            self._tag(kind, text[start:end])
            position = end

    def _text(self, text: str) -> None:
        if self._value:
            self._sink.markup(text)
            self._sink.arguments(self._value.feed(text))
            return
        if self._tags is _AFTER_FUNCTION and not text.isspace():
            self._tags = _PROSE
        self._sink.prose(text)

    def _tag(self, kind: str, text: str) -> None:
        name = text.rpartition("<")[2].partition("=")[2][:-1].strip()
        self._sink.markup(text)
        if kind == "parameter":
            self._close_value()
            self._value = Value(Parameters(self._schemas.get(self._function)).types(name))
            self._sink.arguments(f"{self._comma}{json.dumps(name, ensure_ascii=False)}: ")
            self._comma, self._tags = ", ", _VALUE
            return
        self._close_call()
        if kind == "call":
            self._function, self._comma, self._tags = name, "", _CALL
            self._sink.call(name)
            self._sink.arguments("{")
        else:
            self._tags = _AFTER_FUNCTION if kind == "end function" else _PROSE

    def _close_value(self) -> None:
        if self._value:
            self._sink.arguments(self._value.close())
            self._value, self._tags = None, _CALL

    def _close_call(self) -> None:
        self._close_value()
        if self._tags is _CALL:
            self._sink.arguments("}")
