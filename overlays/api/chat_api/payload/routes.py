"""Give the tree's app the routes of another protocol, with that protocol's errors."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Callable

from fastapi import FastAPI, Request, Response
from fastapi.middleware import Middleware
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from .events import Json
from .failures import Failure
from .surrogates import replace_lone_surrogates

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Takes the body and the HTTP request. Returns the answer, or the text of its server-sent events.
Endpoint = Callable[[Json, Any], Awaitable["Json | AsyncIterator[str]"]]

_MAX_ITEMS = 2**16  # In an array, as on the chat route.


@dataclass(frozen=True)
class Protocol:
    endpoints: Mapping[str, Endpoint]  # By path. Each takes POST.
    error_body: Callable[[Failure], Json]
    key_header: bytes = b""  # Where its clients may send the API key, besides `Authorization`.

    def add_to(self, app: FastAPI) -> FastAPI:
        """Ours go first: a tree that has these routes gets ours only if the user asks for them."""
        app.router.routes[:0] = [
            Route(path, _serving(endpoint), methods=["POST"])
            for path, endpoint in self.endpoints.items()
        ]
        app.user_middleware.insert(0, Middleware(_Translating, protocol=self))
        app.middleware_stack = None  # Some releases have built it already.
        return app


def _serving(endpoint: Endpoint) -> Callable[[Request], Awaitable[Response]]:
    async def serve(request: Request) -> Response:
        try:
            body = await _json_body(request)
            result = await _unless_dropped(endpoint(body, request), request)
        except RecursionError:
            return _refusal(Failure("The body is nested too deeply."))
        except Failure as failure:
            return _refusal(failure)
        if isinstance(result, dict):
            return JSONResponse(result)
        return StreamingResponse(result, media_type="text/event-stream")

    return serve


def _refusal(failure: Failure) -> Response:
    return JSONResponse({"message": failure.message, "param": failure.param}, failure.status)


async def _json_body(request: Request) -> Json:
    if "json" not in request.headers.get("content-type", "json").lower():
        raise Failure("The body must be JSON, with `Content-Type: application/json`.")
    try:
        # Decoded apart, since `loads` would let half of a surrogate pair through.
        body = json.loads(replace_lone_surrogates(await request.body()).decode("utf-8-sig"))
    except ValueError as error:
        raise Failure(f"The body is not JSON: {error}.") from None
    if not isinstance(body, dict):
        raise Failure("The body must be a JSON object.")
    for name, value in body.items():
        if isinstance(value, list) and len(value) > _MAX_ITEMS:
            raise Failure(f"`{name[:64]}` has more than the limit of {_MAX_ITEMS} items.")
    return body


async def _unless_dropped(coming: Awaitable[Any], request: Request) -> Any:
    """Cancel the work if the client hangs up, which aborts its request in the engine."""

    async def wait() -> None:  # The wait also ends with the response.
        while (await request.receive())["type"] != "http.disconnect":
            pass

    async def is_disconnected() -> bool:
        return dropped.done()

    work, dropped = asyncio.ensure_future(coming), asyncio.ensure_future(wait())
    request.is_disconnected = is_disconnected  # 0.6.3 polls it, and a middleware blinds that.
    try:
        await asyncio.wait([work, dropped], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise Failure("The client has gone.")
        return work.result()
    finally:
        work.cancel()


class _Translating:
    """The outermost middleware, so that the key's check and the limits speak the protocol too."""

    def __init__(self, app: ASGIApp, protocol: Protocol) -> None:
        self._app, self._protocol = app, protocol

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path") or "")
        if scope["type"] != "http" or path not in self._protocol.endpoints:
            await self._app(scope, receive, send)
            return
        headers = dict(scope["headers"])
        if (key := headers.get(self._protocol.key_header)) and b"authorization" not in headers:
            scope["headers"] = [*scope["headers"], (b"authorization", b"Bearer " + key)]
        error: list[Message] = []

        async def send_translated(message: Message) -> None:
            if not error and message.get("status", 200) < 400:
                await send(message)
                return
            error.append(message)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                await self._reshaped(*error)(scope, receive, send)

        await self._app(scope, receive, send_translated)

    def _reshaped(self, start: Message, *pieces: Message) -> Response:
        text = b"".join(piece.get("body", b"") for piece in pieces).decode(errors="replace")
        try:
            failure = Failure.read(json.loads(text), start["status"])
        except ValueError:
            failure = Failure(text or "The server failed. Its log says why.", start["status"])
        response = JSONResponse(self._protocol.error_body(failure), failure.status)
        response.raw_headers += [h for h in start["headers"] if not h[0].startswith(b"content-")]
        return response
