"""Rewrite the vendor's answers, whose content is the model's raw text, into OpenAI's parts."""

from __future__ import annotations

import json
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any, Callable, Protocol

Json = dict[str, Any]

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Counts(Protocol):
    def so_far(self) -> Json: ...
    def final(self, reasoned: set[int]) -> Json: ...


class Rewriter:
    """For one request. Each of its choices gets a parser of its own."""

    def __init__(self, new_parser: Callable[[], Any], usage: Counts, *, parallel: bool) -> None:
        self._parsers: dict[int, Any] = defaultdict(new_parser)
        self._usage = usage
        self._parallel = parallel
        self._reasoned: set[int] = set()

    def whole(self, body: Json) -> Json:
        body["choices"].sort(key=lambda choice: choice["index"])
        for choice in body["choices"]:
            message = choice["message"]
            text = message["content"] or ""
            message.update({"content": None, **self._parse(choice, text, streamed=False)})
        return {**body, "usage": self._usage.final(self._reasoned)}

    async def stream(self, events: AsyncIterator[str], options: Any) -> AsyncIterator[str]:
        """`options` are the request's stream_options."""
        wants_total = bool(options and options.include_usage)
        # The vendor's model has this on by default, and OpenAI has no such thing.
        wants_running = wants_total and options.model_dump(exclude_unset=True).get(
            "continuous_usage_stats"
        )
        last: Json = {}
        async for event in events:
            if not event.startswith("data: {"):
                if wants_total and "choices" in last:
                    total = self._usage.final(self._reasoned)
                    yield _event({**last, "choices": [], "usage": total})
                yield event
                continue
            last = chunk = json.loads(event.removeprefix("data: "))
            if "choices" not in chunk:
                yield event
                continue
            chunk["choices"] = list(filter(self._rewrite_delta, chunk["choices"]))
            if chunk["choices"]:
                if wants_total:
                    chunk["usage"] = self._usage.so_far() if wants_running else None
                yield _event(chunk)

    def _rewrite_delta(self, choice: Json) -> bool:
        """Returns whether the choice still has anything to say."""
        delta = choice["delta"]
        delta.update(self._parse(choice, delta.pop("content", None) or "", streamed=True))
        logprobs = choice.get("logprobs") or {}
        return bool(delta or choice.get("finish_reason") or logprobs.get("content"))

    def _parse(self, choice: Json, text: str, *, streamed: bool) -> Json:
        parser = self._parsers[choice["index"]]
        if choice.get("finish_reason"):
            ending = choice["finish_reason"], text, choice.get("stop_reason")
            found, choice["finish_reason"] = parser.finish(*ending)
        else:
            found = parser.feed(text)

        parts: Json = {}
        if found.reasoning:  # Older clients read the first name, and newer ones the second.
            parts["reasoning_content"] = parts["reasoning"] = found.reasoning
            self._reasoned.add(choice["index"])
        if found.content:
            parts["content"] = found.content
        if calls := [call for call in found.calls if self._parallel or call.index == 0]:
            parts["tool_calls"] = [_call(call, streamed) for call in calls]
        return parts


def _call(call: Any, streamed: bool) -> Json:
    piece: Json = {"index": call.index} if streamed else {}
    if call.name is None:
        return {**piece, "function": {"arguments": call.arguments}}
    function = {"name": call.name, "arguments": call.arguments}
    return {**piece, "id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}


def _event(chunk: Json) -> str:
    return f"data: {_encode(chunk)}\n\n"
