"""Reasoning, in which a run of calls may turn out to be the answer."""

from __future__ import annotations

from .answer import Answer, Prose


class Reasoning:
    """The sink for what precedes `</think>`.

    A model sometimes calls a tool without closing its reasoning, and sometimes only drafts a
    call there. Which it was shows in what follows, so a run of calls is held back until then.
    """

    def __init__(self) -> None:
        self.text = Prose(after_markup=True)
        self.run: Answer | None = None
        self._written: list[str] = []  # The run, as the model wrote it.

    def prose(self, text: str) -> None:
        if self._written and text.isspace():
            self._written.append(text)
        else:
            self.release()
            self.text.add(text)

    def markup(self, text: str) -> None:
        self._written.append(text)

    def call(self, name: str) -> None:
        if self.run is None:
            # Before the call's own tag may lie the rest of one that text broke up.
            self._written, tag = self._written[:-1], self._written[-1]
            self.release()
            self._written, self.run = [tag], Answer(after_markup=True)
        self.run.call(name)

    def arguments(self, text: str) -> None:
        if self.run:
            self.run.arguments(text)

    def release(self) -> None:
        """What was held is reasoning after all."""
        if self._written:
            self.text.add("".join(self._written))
        self._written, self.run = [], None
