"""What the release's handler of `/v1/messages` needs of a chat's answer, which it converts."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator, Iterator
from typing import Any

from ..answers import Json, event_of
from ..history import closed_arguments


def is_anthropics(handler: Any) -> bool:
    return hasattr(handler, "message_stream_converter")


def close_calls(body: Json) -> None:
    """It loads each call's arguments, even those that `max_tokens` cut."""
    for choice in body["choices"]:
        for call in choice["message"].get("tool_calls") or ():
            call["function"]["arguments"] = closed_arguments(call["function"]["arguments"])


async def piecemeal(events: AsyncIterator[str]) -> AsyncIterator[str]:
    """It reads one thing from each chunk, and drops the rest."""
    async for event in events:
        chunk = json.loads(event.removeprefix("data: ")) if event.startswith("data: {") else {}
        if not chunk.get("choices"):
            yield event
        for choice in chunk.get("choices", ()):
            for delta in filter(None, _deltas(choice["delta"])):
                piece = {**choice, "delta": delta, "finish_reason": None}
                yield event_of({**chunk, "choices": [piece]})
            if choice.get("finish_reason"):
                yield event_of({**chunk, "choices": [{**choice, "delta": {}}]})


def _deltas(delta: Json) -> Iterator[Json]:
    yield {key: value for key, value in delta.items() if key not in ("content", "tool_calls")}
    if delta.get("content"):
        yield {"content": delta["content"]}
    for call in delta.get("tool_calls") or ():
        function = call.get("function") or {}
        if call.get("id"):
            yield {"tool_calls": [{**call, "function": {**function, "arguments": ""}}]}
        if text := function.get("arguments"):
            yield {"tool_calls": [{"index": call["index"], "function": {"arguments": text}}]}
