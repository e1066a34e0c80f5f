"""Split an output at `</think>`, and have each side scanned for calls."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .answer import AnswerSink, Delta
from .calls import CallScanner, Sink
from .reasoning import ReasoningSink
from .schema import schemas_by_name
from .tags import Tags

THINK_START, THINK_END = "<think>", "</think>"
_CALL_ENDS = ("</function>", "</tool_call>")
_CLOSING = Tags(("close", (THINK_END,)))


def starts_thinking(prompt: str) -> bool | None:
    """Whether the prompt leaves the model in its reasoning; None if it leaves that to the model."""
    turn = prompt.rpartition("<|im_start|>")[2]
    if turn.rstrip().endswith(THINK_START):
        return True
    return False if turn.startswith("assistant") and THINK_END in turn else None


class Parser:
    """Parses one choice of one request. Feed it the text, in pieces of any size, then finish."""

    def __init__(self, thinking: bool | None, tools: Iterable[Any] | None = None) -> None:
        self._schemas = schemas_by_name(tools or ())
        self._thinking = thinking
        self._reasoning = ReasoningSink()
        self._answer = AnswerSink(after_markup=bool(thinking))
        self._scanner = self._new_scanner(self._answer if thinking is False else self._reasoning)
        self._spaces: list[str] = []  # Whitespace that opens the output.
        self._held = ""  # Text that may be the start of a think tag.
        self._read = self._read_answer if thinking is False else self._read_opening

    def feed(self, text: str) -> Delta:
        self._read(text)
        return self._take()

    def end_reasoning(self) -> None:
        """Another parser has taken the reasoning out, so what follows is the answer."""
        if self._read != self._read_answer:
            self._thinking = True
            self._read(THINK_END)

    def finish(
        self, reason: str = "stop", text: str = "", stop: object = None
    ) -> tuple[Delta, str]:
        """Take any last text, and return the last delta with the reason to report.

        `stop` is vLLM's stop_reason. A stop string leaves a call unfinished, as `max_tokens` does.
        """
        self._read(text)
        cut = reason != "stop" or (isinstance(stop, str) and stop.strip() not in _CALL_ENDS)
        if self._read == self._read_opening:
            self._open(found_tag=False)
        if self._thinking:
            self._scan(self._reasoning, self._held)
        is_left_open = self._scanner is not None and self._scanner.finish(cut)

        if self._reasoning.held_calls:
            self._answer = self._reasoning.held_calls
            self._reasoning.text.interrupt()
        else:
            self._reasoning.release()
        self._reasoning.text.end()
        self._answer.content.end()
        has_calls = self._answer.call_count and reason == "stop" and not is_left_open
        return self._take(), "tool_calls" if has_calls else reason

    def _read_opening(self, text: str) -> None:
        """Look for a `<think>` that the model writes itself."""
        if not self._held:
            body = text.lstrip()
            self._spaces.append(text[: len(text) - len(body)])
            text = body
        self._held += text
        if self._held.startswith(THINK_START) or not THINK_START.startswith(self._held):
            self._open(found_tag=self._held.startswith(THINK_START))

    def _open(self, *, found_tag: bool) -> None:
        text = self._held[len(THINK_START) :] if found_tag else "".join(self._spaces) + self._held
        self._held, self._thinking = "", found_tag or bool(self._thinking)
        if self._thinking:
            self._read = self._read_reasoning
        else:
            self._read, self._scanner = self._read_answer, self._new_scanner(self._answer)
        self._read(text)

    def _read_reasoning(self, text: str) -> None:
        text = self._held + text
        start, end, closed = _CLOSING.find(text, 0)
        self._held = "" if closed else text[start:]
        self._scan(self._reasoning, text[:start])
        if not closed:
            return
        if self._scanner:
            self._scanner.finish(cut=False)
        if self._reasoning.held_calls is None:
            self._close_reasoning()
        self._thinking, self._answer = False, AnswerSink(after_markup=True)
        self._read, self._scanner = self._read_answer, self._new_scanner(self._answer)
        self._read(text[end:])

    def _read_answer(self, text: str) -> None:
        if self._reasoning.held_calls and text.strip():
            self._close_reasoning()
        self._scan(self._answer, text)

    def _close_reasoning(self) -> None:
        self._reasoning.release()
        self._reasoning.text.interrupt()

    def _new_scanner(self, sink: Sink) -> CallScanner | None:
        return CallScanner(self._schemas, sink) if self._schemas else None

    def _scan(self, sink: Sink, text: str) -> None:
        if self._scanner:
            self._scanner.feed(text)
        elif text:
            sink.prose(text)

    def _take(self) -> Delta:
        answer = self._answer
        return Delta(self._reasoning.text.take(), answer.content.take(), answer.take_calls())
