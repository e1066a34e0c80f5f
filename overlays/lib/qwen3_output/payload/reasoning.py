"""Collect the reasoning, in which tool calls may turn out to be the answer."""

from __future__ import annotations

from .answer import AnswerSink, TextBuffer


class ReasoningSink:
    """Collects what precedes `</think>`.

    A model sometimes calls a tool without closing its reasoning, and sometimes only drafts a
    call there. Only what follows tells which, so consecutive calls are held back until then.
    """

    def __init__(self) -> None:
        self.text = TextBuffer(after_markup=True)
        self.held_calls: AnswerSink | None = None
        self._written: list[str] = []  # The held calls, as the model wrote them.

    def prose(self, text: str) -> None:
        if self._written and text.isspace():
            self._written.append(text)
        else:
            self.release()
            self.text.add(text)

    def markup(self, text: str) -> None:
        self._written.append(text)

    def call(self, name: str) -> None:
        if self.held_calls is None:
            # Markup before this call's tag is left over from a call that text broke up.
            self._written, tag = self._written[:-1], self._written[-1]
            self.release()
            self._written, self.held_calls = [tag], AnswerSink(after_markup=True)
        self.held_calls.call(name)

    def arguments(self, text: str) -> None:
        if self.held_calls:
            self.held_calls.arguments(text)

    def release(self) -> None:
        """The held calls were only drafts, so they become reasoning text."""
        if self._written:
            self.text.add("".join(self._written))
        self._written, self.held_calls = [], None
