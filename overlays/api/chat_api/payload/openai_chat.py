"""Render events as OpenAI's chat completions, into the tree's own JSON so that its fields stay."""

from __future__ import annotations

from collections.abc import AsyncIterator

from . import events, sse
from .events import Chunk, Json


def render_response(chunk: Chunk) -> Json:
    for choice in chunk.extras["choices"]:
        _render_choice(choice, chunk, is_streamed=False)
    return chunk.extras


async def render_stream(chunks: AsyncIterator[Chunk]) -> AsyncIterator[str]:
    async for chunk in chunks:
        first = chunk.events[0] if chunk.events else None
        if isinstance(first, (events.KeepAlive, events.Done)):
            yield first.comment if isinstance(first, events.KeepAlive) else sse.DONE
            continue
        for choice in chunk.extras.get("choices", ()):
            _render_choice(choice, chunk, is_streamed=True)
        yield sse.dump(chunk.extras)


def _render_choice(choice: Json, chunk: Chunk, *, is_streamed: bool) -> None:
    """Reasoning and calls that the tree's own parser found stay as the tree wrote them."""
    message = choice["delta" if is_streamed else "message"]
    calls: dict[int, Json] = {}
    for event in chunk.events:
        if getattr(event, "choice", None) != choice["index"]:
            continue
        if isinstance(event, events.Text):
            message["content"] = event.text
        elif isinstance(event, events.Reasoning):
            if not (message.get("reasoning_content") or message.get("reasoning")):
                # Older clients read the first name, and newer ones the second.
                message["reasoning_content"] = message["reasoning"] = event.text
        elif isinstance(event, events.CallStart):
            function = {"name": event.name, "arguments": ""}
            calls[event.index] = {"id": event.id, "type": "function", "function": function}
        elif isinstance(event, events.Arguments):
            calls.setdefault(event.index, {"function": {}})["function"]["arguments"] = event.text
        elif isinstance(event, events.Finish):
            choice["finish_reason"] = event.reason
    if calls and not message.get("tool_calls"):
        pieces = [{"index": index, **call} for index, call in calls.items()]
        message["tool_calls"] = pieces if is_streamed else list(calls.values())
