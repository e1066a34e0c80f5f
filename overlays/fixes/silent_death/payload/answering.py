"""Give an error to each request that waits for a dead engine, on whichever route it came."""

from __future__ import annotations

import asyncio
import json
from typing import TYPE_CHECKING

from .vitals import Vitals

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

_ERROR = {
    "object": "error",
    "message": "The engine has died. The server's log says why.",
    "type": "InternalServerError",
    "param": None,
    "code": 500,
}
_BODY = json.dumps({**_ERROR, "error": _ERROR}).encode()  # As vLLM 0.6 has it, and as OpenAI does.
_EVENTS = f"data: {json.dumps({'error': _ERROR})}\n\ndata: [DONE]\n\n".encode()


class AnswerForTheDead:
    """An ASGI middleware. `requests` is kept filled with those that are under way."""

    def __init__(self, app: ASGIApp, vitals: Vitals, requests: set[asyncio.Future[None]]) -> None:
        self._app, self._vitals, self._requests = app, vitals, requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" and not scope.get("path", "").endswith("/health"):
            await self._app(scope, receive, send)
            return
        request = asyncio.ensure_future(self._serve(scope, receive, _Response(send, self._vitals)))
        self._requests.add(request)
        request.add_done_callback(self._requests.discard)
        await request

    async def _serve(self, scope: Scope, receive: Receive, response: _Response) -> None:
        if not self._vitals.has_failed():
            handling = asyncio.ensure_future(self._app(scope, receive, response.send))
            try:
                either = [handling, self._vitals.death]
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                if not self._vitals.has_failed():
                    handling.result()  # What it raised is for the server to log.
                    return
            finally:
                handling.cancel()
        await response.fail()


class _Response:
    def __init__(self, send: Send, vitals: Vitals) -> None:
        self._send, self._vitals = send, vitals
        self._content_type: bytes | None = None  # Until the headers are out.
        self._is_complete = False

    async def send(self, message: Message) -> None:
        if self._vitals.has_failed():  # A handler takes an engine's ValueError for a bad request.
            return
        if message["type"] == "http.response.start":
            self._content_type = dict(message.get("headers", ())).get(b"content-type", b"")
        else:
            self._is_complete = not message.get("more_body")
        await self._send(message)

    async def fail(self) -> None:
        if self._content_type is None:
            headers = [(b"content-type", b"application/json")]
            await self._send({"type": "http.response.start", "status": 500, "headers": headers})
            await self._send({"type": "http.response.body", "body": _BODY})
        elif self._content_type.startswith(b"text/event-stream") and not self._is_complete:
            await self._send({"type": "http.response.body", "body": _EVENTS})
