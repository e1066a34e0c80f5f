"""What a chat's answer consists of, in no protocol's format. A protocol renders these events."""

from __future__ import annotations

import contextvars
from dataclasses import dataclass
from typing import Any, Union

Json = dict[str, Any]


@dataclass
class Reasoning:
    choice: int
    text: str


@dataclass
class Text:
    choice: int
    text: str


@dataclass
class CallStart:
    choice: int
    index: int  # Of the call, among those of its choice.
    id: str
    name: str


@dataclass
class Arguments:
    choice: int
    index: int
    text: str  # The next piece of the call's JSON object.


@dataclass
class Finish:
    choice: int
    reason: str  # "stop", "length" or "tool_calls", unless the tree has reasons of its own.
    stop: str | int | None  # The stop string or stop token that was met.


@dataclass
class Usage:
    """Summed over the choices. A stream has one if its request set `include_usage`."""

    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int
    reasoning_tokens: int


@dataclass
class Error:
    details: Any  # vLLM's error object, with `message`, `type` and `code`.


@dataclass
class KeepAlive:
    comment: str = ": keep-alive\n\n"


class Done:
    """The stream ends here. One that was cancelled just stops."""


Event = Union[Reasoning, Text, CallStart, Arguments, Finish, Usage, Error, KeepAlive, Done]


@dataclass
class Chunk:
    """One chunk of a stream, or the whole of an answer that isn't streamed."""

    events: list[Event]
    extras: Json  # The tree's own JSON without the model's raw text: id, logprobs, vendors' fields.


_wants_events = contextvars.ContextVar("wants_events", default=False)
wants_events = _wants_events.get  # Whether the handler's caller is `chat_events`.


async def chat_events(handler: Any, request: Any, raw_request: Any) -> Any:
    """Serve a chat request for the route of another protocol, which renders the events itself.

    Returns the tree's ErrorResponse, a Chunk, or an async iterator of Chunks for a stream.
    """
    token = _wants_events.set(True)
    try:
        return await handler.create_chat_completion(request, raw_request)
    finally:
        _wants_events.reset(token)
