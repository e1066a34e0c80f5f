"""Write a response from a chat's events. A stream sends each step, and a whole answer the end."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterable, Iterator

from vllm._overlays.chat_api.events import (
    Arguments,
    CallStart,
    Event,
    Finish,
    KeepAlive,
    Reasoning,
    Text,
    Usage,
)

from . import items
from .tools import Json, Toolbox


class ResponseWriter:
    def __init__(self, settings: Json, toolbox: Toolbox) -> None:
        """`settings` are the fields in which a response repeats its request."""
        self._toolbox = toolbox
        self._output: list[Json] = []
        self._open: items.Item | None = None
        self._held = ""  # Text that came in the same chunk as the end of a call, and before it.
        self._status = ""  # Known once the model has finished.
        self._fields: Json = {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            **dict.fromkeys(("completed_at", "error", "incomplete_details", "usage")),
            **settings,
        }

    def as_json(self) -> Json:
        return {**self._fields, "output": list(self._output)}

    def begin(self) -> Iterator[Json]:
        yield self._state("created")
        yield self._state("in_progress")

    def write(self, event: Event) -> Iterable[Json]:
        if isinstance(event, Reasoning):
            return self._add_to(items.Reasoning, event.text)
        if isinstance(event, Text):
            return self._add_text(event.text)
        if isinstance(event, Arguments) and self._open:
            return self._open.write(event.text)
        if isinstance(event, CallStart):
            return self._begin_call(event)
        if isinstance(event, Finish):
            return self._finish(event.reason)
        if isinstance(event, KeepAlive):  # Codex's idle timer takes no notice of comments.
            return [self._state("in_progress")]
        if isinstance(event, Usage):
            self._fields["usage"] = _usage(event)
        return ()

    def end(self) -> Json:
        if not self._status:
            return self.fail("server_error", "The request was aborted before its answer ended.")
        if self._status == "incomplete":
            reason = {"reason": "max_output_tokens"}
            self._fields.update(status=self._status, incomplete_details=reason)
        else:
            self._fields.update(status=self._status, completed_at=int(time.time()))
        return self._state(self._status)

    def fail(self, code: str, message: str) -> Json:
        self._fields.update(status="failed", error={"code": code, "message": message})
        return self._state("failed")

    def _state(self, kind: str) -> Json:
        return {"type": f"response.{kind}", "response": self.as_json()}

    def _add_text(self, text: str) -> Iterable[Json]:
        self._held += text
        return () if self._is_within_call() else self._release()

    def _release(self) -> Iterable[Json]:
        text, self._held = self._held, ""
        return self._add_to(items.Message, text) if text else ()

    def _add_to(self, kind: type[items.Item], text: str) -> Iterator[Json]:
        if not isinstance(self._open, kind):
            yield from self._close()
            self._open = kind(len(self._output))
            yield from self._open.begin()
        yield from self._open.write(text)

    def _begin_call(self, start: CallStart) -> Iterator[Json]:
        yield from self._release()
        yield from self._close()
        offer = self._toolbox.called(start.name)
        self._open = items.CALLS[offer.tool.type](len(self._output), start.id, offer)
        yield from self._open.begin()

    def _finish(self, reason: str) -> Iterator[Json]:
        yield from self._release()
        if reason in ("abort", "error"):
            return
        is_call_cut = self._is_within_call()
        self._status = "incomplete" if reason == "length" or is_call_cut else "completed"
        if is_call_cut and not isinstance(self._open, items.FunctionCall):
            self._open = None  # Half of a script looks whole, and Codex would run it.
        is_whole_call = isinstance(self._open, items.Call) and not is_call_cut
        yield from self._close("completed" if is_whole_call else self._status)

    def _is_within_call(self) -> bool:
        return isinstance(self._open, items.Call) and self._open.arguments() is None

    def _close(self, status: str = "completed") -> Iterator[Json]:
        if self._open:
            yield from self._open.end(status)
            self._output.append(self._open.as_json())
            self._open = None


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        # Writing to the prefix cache is no separate act here, as it is for a provider's bill.
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
    }
