"""Anthropic's Messages API, on top of the chat layer.

`request` says what a client may send, `to_chat` makes a chat of that, and `answer` renders the
chat's events as a stream's. `whole` adds those up for a client that doesn't stream.
"""

from __future__ import annotations

import functools
from typing import Any, Callable

from vllm._overlays.chat_api import bridge, sse
from vllm._overlays.chat_api.events import Json
from vllm._overlays.chat_api.failures import Failure
from vllm._overlays.chat_api.routes import Protocol, Stream

from .answer import message_events
from .errors import error_body
from .request import MessagesRequest, Prompt
from .to_chat import chat_of, prompt_of
from .whole import whole_message


async def create_message(body: Json, raw_request: Any) -> Json | Stream:
    request = bridge.validated(MessagesRequest, body)
    chat = chat_of(request, keeps_budget=bridge.keeps_thinking_budget(raw_request))
    try:
        events = message_events(request, await bridge.answer(chat, raw_request))
    except Failure as failure:
        if failure.is_too_long and failure.prompt_tokens is None:  # The client needs the number.
            raise failure.with_count(await bridge.count_tokens(chat, raw_request)) from None
        raise
    if request.stream:
        return Stream((sse.named(event) async for event in events), _error_event)
    return await whole_message(events)


async def count_tokens(body: Json, raw_request: Any) -> Json:
    chat = prompt_of(bridge.validated(Prompt, body))
    return {"input_tokens": await bridge.count_tokens(chat, raw_request)}


def _error_event(failure: Failure) -> str:
    return sse.named(error_body(failure))


MESSAGES = Protocol(
    {"/v1/messages": create_message, "/v1/messages/count_tokens": count_tokens},
    error_body,
    key_header=b"x-api-key",
)


def with_messages(build_app: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(build_app)
    def build(*args: Any, **options: Any) -> Any:
        return MESSAGES.add_to(build_app(*args, **options))

    return build
