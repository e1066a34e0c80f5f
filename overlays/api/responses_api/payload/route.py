"""POST /v1/responses."""

from __future__ import annotations

import functools
import itertools
from collections.abc import AsyncIterator
from typing import Any, Callable

from vllm._overlays.chat_api import bridge, sse
from vllm._overlays.chat_api.events import Event
from vllm._overlays.chat_api.failures import Failure
from vllm._overlays.chat_api.routes import Protocol, Stream

from .echo import echo
from .protocol import ResponsesRequest
from .response import ResponseWriter
from .to_chat import chat_request
from .tools import Json, Toolbox


def add_responses_api(build_app: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(build_app)
    def build(*args: Any, **options: Any) -> Any:
        protocol = Protocol({"/v1/responses": create_response}, error_body)
        return protocol.add_to(build_app(*args, **options))

    return build


async def create_response(body: Json, raw_request: Any) -> Json | Stream:
    request = bridge.validated(ResponsesRequest, body)
    try:
        toolbox = Toolbox(request)
        chat = chat_request(request, toolbox)
        writer = ResponseWriter(echo(request, body), toolbox)
    except ValueError as error:
        raise Failure(str(error)) from None
    try:
        events = await bridge.answer(chat, raw_request)
    except Failure as failure:
        if not (request.stream and failure.is_too_long):
            raise
        events = _failing(failure)  # Codex takes notice of this only inside a stream.
    if request.stream:
        return _stream(writer, events)
    async for event in events:
        list(writer.write(event))
    writer.end()
    return writer.as_json()


def error_body(failure: Failure) -> Json:
    kind = "server_error" if failure.status >= 500 else "invalid_request_error"
    fields = {"message": failure.message, "param": failure.param, "code": _code(failure)}
    return {"error": {"type": kind, **fields}}


def _code(failure: Failure) -> str | None:
    return "context_length_exceeded" if failure.is_too_long else None


def _stream(writer: ResponseWriter, events: AsyncIterator[Event]) -> Stream:
    numbers = itertools.count()

    def framed(step: Json) -> str:
        step["sequence_number"] = next(numbers)
        return sse.named(step)

    async def texts() -> AsyncIterator[str]:
        for step in writer.begin():
            yield framed(step)
        async for event in events:
            for step in writer.write(event):
                yield framed(step)
        yield framed(writer.end()) + sse.DONE

    def ending(failure: Failure) -> str:
        other = "server_error" if failure.status >= 500 else "invalid_prompt"
        return framed(writer.fail(_code(failure) or other, failure.message)) + sse.DONE

    return Stream(texts(), ending)


async def _failing(failure: Failure) -> AsyncIterator[Event]:
    raise failure
    yield  # This makes it a generator.
