"""Read what the tree's handler returns, whose content is the model's raw text, into events."""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from typing import Any, Callable

from . import events, sse
from .events import Chunk, Event, Json
from .usage import TokenCounter


class ResponseReader:
    """Reads one request's response. Each choice gets a parser of its own."""

    def __init__(
        self,
        new_parser: Callable[[], Any],
        counter: TokenCounter,
        *,
        parallel_tool_calls: bool = True,
        include_reasoning: bool = True,
        echo: str = "",
    ) -> None:
        """`echo` opens each choice's text. The model didn't write it, so it isn't parsed."""
        self._parsers: dict[int, Any] = defaultdict(new_parser)
        self.counter = counter
        self._parallel_tool_calls = parallel_tool_calls
        self._include_reasoning = include_reasoning
        self._echo = echo
        self._started_calls: set[tuple[int, int]] = set()

    def read_response(self, body: Json) -> Chunk:
        found: list[Event] = []
        body["choices"].sort(key=lambda choice: choice["index"])
        for choice in body["choices"]:
            message = choice["message"]
            text, message["content"] = message["content"] or "", None
            found += self._read_choice(choice, message, text)
        return self.counter.with_total(Chunk(found, body))

    async def read_stream(self, lines: AsyncIterator[Json | str]) -> AsyncIterator[Chunk]:
        """`lines` are the tree's SSE lines, or their JSON where that was loaded already."""
        async for line in lines:
            body = sse.load(line) if isinstance(line, str) else line
            if isinstance(body, str):
                is_done = body.startswith(sse.DONE.strip())
                yield Chunk([events.Done() if is_done else events.KeepAlive(body)], {})
            elif "choices" not in body:
                yield Chunk([events.Error(body["error"])] if "error" in body else [], body)
            elif not body["choices"] and body.get("usage"):
                yield self.counter.with_total(Chunk([], body))
            elif chunk := self._read_deltas(body):
                yield chunk

    def _read_deltas(self, body: Json) -> Chunk | None:
        """None if the parsers hold all the text back, and the chunk has nothing else to say."""
        found: list[Event] = []
        choices, body["choices"] = body["choices"], []
        for choice in choices:
            delta, logprobs = choice["delta"], choice.get("logprobs") or {}
            own = list(self._read_choice(choice, delta, delta.pop("content", None) or ""))
            if own or delta or logprobs.get("content") or choice.get("token_ids"):
                found += own
                body["choices"].append(choice)
        return Chunk(found, body) if body["choices"] else None

    def _read_choice(self, choice: Json, message: Json, text: str) -> Iterator[Event]:
        """Where the tree's own parser is on, `message` has its reasoning or calls already."""
        index, reason = choice["index"], choice.get("finish_reason")
        echo = "" if index in self._parsers else self._echo
        parser = self._parsers[index]
        if reasoning := message.get("reasoning_content") or message.get("reasoning") or "":
            parser.end_reasoning()
        stop = choice.get("stop_reason")
        parsed, reason = parser.finish(reason, text, stop) if reason else (parser.feed(text), None)

        if reasoning := reasoning + parsed.reasoning:
            self.counter.choices_with_reasoning.add(index)
            if self._include_reasoning:
                yield events.Reasoning(index, reasoning)
        if echo or parsed.content:
            yield events.Text(index, echo + parsed.content)
        if message.get("tool_calls"):
            yield from self._read_vllm_calls(index, message)
        for call in parsed.calls:
            if self._parallel_tool_calls or call.index == 0:
                yield from self._call(index, call.index, vars(call), None)
        if reason:
            yield events.Finish(index, reason, stop)

    def _read_vllm_calls(self, choice: int, message: Json) -> Iterator[Event]:
        calls, message["tool_calls"] = message["tool_calls"], []
        for place, call in enumerate(calls):
            index, function = call.get("index", place), call.get("function") or {}
            if self._parallel_tool_calls or index == 0:
                message["tool_calls"].append(call)
                yield from self._call(choice, index, function, call.get("id"))

    def _call(self, choice: int, index: int, function: Json, id_: str | None) -> Iterator[Event]:
        # Some releases repeat the name in each piece of a call.
        if function.get("name") is not None and (choice, index) not in self._started_calls:
            self._started_calls.add((choice, index))
            id_ = id_ or f"call_{uuid.uuid4().hex}"
            yield events.CallStart(choice, index, id_, function["name"])
        if function.get("arguments"):
            yield events.Arguments(choice, index, function["arguments"])
