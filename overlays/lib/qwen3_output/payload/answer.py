"""Collect what the parser finds, without the newlines that belong to the template."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Call:
    index: int
    name: str | None  # Only in a call's first piece.
    arguments: str = ""


@dataclass
class Delta:
    """What the parser has become certain of since its last delta. A whole output gives one."""

    reasoning: str = ""
    content: str = ""
    calls: list[Call] = field(default_factory=list)


class TextBuffer:
    """Collects text between tags. Whitespace is held until it is known not to belong to a tag."""

    def __init__(self, *, after_markup: bool) -> None:
        self._ready: list[str] = []
        self._spaces: list[str] = []
        self._has_text = False
        self._after_markup = after_markup  # A tag came last, with no text since.

    def add(self, text: str) -> None:
        body = text.rstrip()
        if body:
            ready = "".join(self._spaces) + body
            self._ready.append(
                ready.lstrip("\n") if self._after_markup and not self._has_text else ready
            )
            self._spaces, self._has_text, self._after_markup = [], True, False
        self._spaces.append(text[len(body) :])

    def interrupt(self) -> None:
        if self._has_text and not self._after_markup:
            self._ready.append("".join(self._spaces).rstrip("\n"))
        self._spaces, self._after_markup = [], True

    def end(self) -> None:
        if not self._after_markup:
            self._ready += self._spaces
        self._spaces = []

    def take(self) -> str:
        if not self._ready:
            return ""
        text, self._ready = "".join(self._ready), []
        return text


class AnswerSink:
    """Collects the content and the calls that follow the reasoning."""

    def __init__(self, *, after_markup: bool) -> None:
        self.content = TextBuffer(after_markup=after_markup)
        self.call_count = 0
        self._calls: list[tuple[int, str | None, list[str]]] = []

    def prose(self, text: str) -> None:
        self.content.add(text)

    def markup(self, text: str) -> None:
        self.content.interrupt()

    def call(self, name: str) -> None:
        self._calls.append((self.call_count, name, []))
        self.call_count += 1

    def arguments(self, text: str) -> None:
        if not text:
            return
        if not self._calls:  # The call began in an earlier delta.
            self._calls.append((self.call_count - 1, None, []))
        self._calls[-1][2].append(text)

    def take_calls(self) -> list[Call]:
        calls, self._calls = self._calls, []
        return [Call(index, name, "".join(pieces)) for index, name, pieces in calls]
