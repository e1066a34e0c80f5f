"""Render a chat's events as those of Anthropic's stream."""

from __future__ import annotations

import uuid
from collections.abc import AsyncIterator, Iterator

from vllm._overlays.chat_api import events
from vllm._overlays.chat_api.events import Event, Json
from vllm._overlays.chat_api.failures import Failure

from .request import MessagesRequest
from .signatures import sign


async def message_events(
    request: MessagesRequest, source: AsyncIterator[Event]
) -> AsyncIterator[Json]:
    yield {"type": "message_start", "message": _empty_message(request.model)}
    blocks = _Blocks(shows_thinking=not request.thinking or request.thinking.display != "omitted")
    finish = usage = None
    async for event in source:
        if isinstance(event, events.KeepAlive):
            yield {"type": "ping"}
        elif isinstance(event, events.Usage):
            usage = event
        else:
            finish = event if isinstance(event, events.Finish) else finish
            for rendered in blocks.render(event):
                yield rendered
    if finish is None or usage is None or finish.reason in ("abort", "error"):
        raise Failure("The engine gave up the request before the answer's end.", 500)
    reason = _stop_reason(finish, blocks.has_calls, usage.completion_tokens >= request.max_tokens)
    stop = finish.stop if reason == "stop_sequence" else None
    delta = {"stop_reason": reason, "stop_sequence": stop}
    yield {"type": "message_delta", "delta": delta, "usage": _usage(usage)}
    yield {"type": "message_stop"}


class _Blocks:
    """Only one content block is open at a time."""

    def __init__(self, *, shows_thinking: bool) -> None:
        self._shows_thinking = shows_thinking
        self._index, self._open = -1, ""  # The open block's type.
        self._thinking: list[str] = []
        self._held_text = ""
        self.has_calls = False

    def render(self, event: Event) -> Iterator[Json]:
        if isinstance(event, events.Arguments):
            yield self._delta("input_json_delta", partial_json=event.text)
            return
        if self._held_text:
            yield from self._text(self._held_text)
            self._held_text = ""
        if isinstance(event, events.Text):
            if self._open == "tool_use":  # A chunk has its text first, even before a call's end.
                self._held_text = event.text
            else:
                yield from self._text(event.text)
        elif isinstance(event, events.Reasoning):
            if self._open != "thinking":
                yield from self._start("thinking", thinking="", signature="")
            self._thinking.append(event.text)
            # Even an empty delta tells the client that the model is at work.
            yield self._delta("thinking_delta", thinking=event.text if self._shows_thinking else "")
        elif isinstance(event, events.CallStart):
            self.has_calls = True
            yield from self._start("tool_use", id=event.id, name=event.name, input={})
        elif isinstance(event, events.Finish):
            yield from self._stop()

    def _text(self, text: str) -> Iterator[Json]:
        if self._open != "text":
            yield from self._start("text", text="")
        yield self._delta("text_delta", text=text)

    def _start(self, kind: str, **fields: object) -> Iterator[Json]:
        yield from self._stop()
        self._index, self._open = self._index + 1, kind
        block = {"type": kind, **fields}
        yield {"type": "content_block_start", "index": self._index, "content_block": block}

    def _delta(self, kind: str, **fields: str) -> Json:
        delta = {"type": kind, **fields}
        return {"type": "content_block_delta", "index": self._index, "delta": delta}

    def _stop(self) -> Iterator[Json]:
        if self._open == "thinking":
            signature = sign("".join(self._thinking), is_shown=self._shows_thinking)
            self._thinking.clear()
            yield self._delta("signature_delta", signature=signature)
        if self._open:
            yield {"type": "content_block_stop", "index": self._index}
        self._open = ""


def _empty_message(model: str) -> Json:
    return {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": _usage(events.Usage(0, 0, 0, 0)),  # The engine tells only with its output.
    }


def _stop_reason(finish: events.Finish, has_calls: bool, has_met_limit: bool) -> str:
    if finish.reason == "length":
        return "max_tokens" if has_met_limit else "model_context_window_exceeded"
    if finish.reason == "stop" and isinstance(finish.stop, str):
        return "stop_sequence"
    return "tool_use" if has_calls else "end_turn"


def _usage(usage: events.Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
