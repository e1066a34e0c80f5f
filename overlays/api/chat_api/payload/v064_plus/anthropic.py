"""Suit an answer to the release's own `/v1/messages`, which converts it from OpenAI's format."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

from ..events import Chunk, Json
from ..history import closed_arguments

_FROM_EVENTS = ("reasoning", "reasoning_content", "tool_calls")


def is_messages_handler(handler: Any) -> bool:
    return hasattr(handler, "message_stream_converter")


def close_calls(body: Json) -> None:
    """The converter loads each call's arguments as JSON, even those that `max_tokens` cut."""
    for choice in body["choices"]:
        for call in choice["message"].get("tool_calls") or ():
            call["function"]["arguments"] = closed_arguments(call["function"]["arguments"])


async def one_event_each(chunks: AsyncIterator[Chunk]) -> AsyncIterator[Chunk]:
    """The converter reads one thing from each chunk and drops the rest, so split the chunks."""
    async for chunk in chunks:
        if not chunk.extras.get("choices"):
            yield chunk
        for choice in chunk.extras.get("choices", ()):
            role = {key: value for key, value in choice["delta"].items() if key not in _FROM_EVENTS}
            own = [[e] for e in chunk.events if getattr(e, "choice", None) == choice["index"]]
            for events in [[], *own] if role else own:
                piece = {**choice, "delta": {} if events else role, "finish_reason": None}
                yield Chunk(events, {**chunk.extras, "choices": [piece]})
