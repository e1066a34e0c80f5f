"""Serve a chat in-process, for the route of another protocol. The same on every release.

`chat` is a body for /v1/chat/completions. Under `"tool_choice": "auto"` it may also have
`unlisted_tools`, which the model can call although the prompt's list of tools leaves them out.
Whatever goes wrong is raised as a Failure.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from .events import Chunk, Done, Error, Event, Json, chat_events
from .failures import Failure
from .plain_words import in_plain_words

_Model = TypeVar("_Model", bound=BaseModel)


def validated(model: type[_Model], body: Json) -> _Model:
    try:
        return model.model_validate(body)
    except ValidationError as error:
        raise Failure(in_plain_words(error.errors(), body)) from None


async def answer(chat: Json, raw_request: Any) -> AsyncIterator[Event]:
    """The events, streamed or not. They end with Finish and Usage, unless the client has gone.

    A fault that is found early is raised here, and a later one by the iterator. `max_tokens` is
    only a limit: where the window leaves less room, the answer may run to the window's end.
    """
    handler = _handler(raw_request)
    if chat.get("stream"):
        chat = {**chat, "stream_options": {"include_usage": True}}
    if isinstance(limit := chat.get("max_tokens"), int):  # Validation judges any other.
        chat = {**chat, "max_tokens": min(limit, handler.model_config.max_model_len)}

    async def ask(chat: Json) -> Any:
        request = _request(handler, chat)
        return await _checked(chat_events(handler, request, raw_request))

    try:
        return _events(await ask(chat))
    except Failure as failure:
        may_fit = (failure.prompt_tokens or 0) < (failure.window or 0)
        if not (limit and may_fit):
            raise
    # After 0.6.3, vLLM refuses a prompt that fits if it leaves less room than `max_tokens`.
    return _events(await ask({**chat, "max_tokens": None}))


async def count_tokens(chat: Json, raw_request: Any) -> int:
    """How many tokens the chat's prompt has. It needn't fit the window."""
    handler = _handler(raw_request)
    request = _request(handler, chat)
    try:
        return int(await _checked(handler.count_prompt_tokens(request)))
    except Failure as failure:
        if failure.prompt_tokens is None:
            raise
        return failure.prompt_tokens


def keeps_thinking_budget(raw_request: Any) -> bool:
    return "thinking_token_budget" in _handler(raw_request).chat_request_class.model_fields


def _handler(raw_request: Any) -> Any:
    handler = getattr(raw_request.app.state, "openai_serving_chat", None)
    if handler is None:
        raise Failure("This model can't chat.")
    return handler


def _request(handler: Any, chat: Json) -> Any:
    body = {name: value for name, value in chat.items() if name != "unlisted_tools"}
    request: Any = validated(handler.chat_request_class, body)
    request._unlisted_tools = chat.get("unlisted_tools", ())
    return request


async def _checked(coming: Awaitable[Any]) -> Any:
    try:
        result = await coming
    except ValueError as error:  # The newest releases leave these to the app.
        raise Failure(str(error)) from None
    if isinstance(result, BaseModel):  # The tree's ErrorResponse.
        raise Failure.read(result.model_dump())
    return result


async def _events(result: Chunk | AsyncIterator[Chunk]) -> AsyncIterator[Event]:
    if isinstance(result, Chunk):
        for event in result.events:
            yield event
        return
    async for chunk in result:
        for event in chunk.events:
            if isinstance(event, Error):
                raise Failure.read(event.details)
            if not isinstance(event, Done):
                yield event
