"""Refuse a request that is too large, before anything parses it."""

from __future__ import annotations

import re
from http import HTTPStatus
from typing import TYPE_CHECKING

from fastapi.datastructures import Headers

from ..surrogates import replace_lone_surrogates
from . import thread_pool
from .errors import respond

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

_MAX_BODY = 64 * 2**20
# Bytes. Escaped Chinese, the longest spelling of real text, takes about 16 for a token.
_TEXT_PER_TOKEN, _LEAST_TEXT = 32, 8 * 2**20
# Media: a data: URL, or Anthropic's `data` field.
_MEDIA = re.compile(rb'"data:[^",]{0,200};base64,[^"]*|"data": ?"[\w+/=]*')


class BodyLimits:
    """ASGI middleware that reads the whole body, and hands it on in one piece."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        try:
            unread = [await _checked_body(scope, receive)]
        except _Refusal as refusal:
            await respond(*refusal.args)(scope, receive, send)
            return
        except ConnectionAbortedError:
            return

        async def receive_again() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await receive()

        thread_pool.note_body_size(len(unread[0]))
        await self._app(scope, receive_again, send)


class _Refusal(Exception):
    """Its arguments are the message and the HTTP status to respond with."""


async def _checked_body(scope: Scope, receive: Receive) -> bytes:
    headers = Headers(scope=scope)
    _check_size(int(headers.get("content-length", 0)))
    pieces, size, has_more = [], 0, True
    while has_more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ConnectionAbortedError
        pieces.append(message.get("body", b""))
        size, has_more = size + len(pieces[-1]), message.get("more_body", False)
        _check_size(size)
    body = b"".join(pieces)
    if "json" not in headers.get("content-type", "json").lower() or "content-encoding" in headers:
        return body
    if size > _LEAST_TEXT:
        _check_text(body, scope["app"].state.openai_serving_chat.max_model_len)
    # Some clients write half of a surrogate pair as three bytes, and not as an escape.
    return replace_lone_surrogates(re.sub(rb"\xed[\xa0-\xbf][\x80-\xbf]", "\ufffd".encode(), body))


def _check_size(size: int) -> None:
    if size > _MAX_BODY:
        raise _Refusal(
            f"The request is larger than the limit of {_MAX_BODY // 2**20} MiB.",
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        )


def _check_text(body: bytes, context_length: int) -> None:
    size = len(body) - sum(found.end() - found.start() for found in _MEDIA.finditer(body))
    most = max(_LEAST_TEXT, _TEXT_PER_TOKEN * context_length)
    if size > most:
        raise _Refusal(
            f"This model's maximum context length is {context_length} tokens, so a request is "
            f"limited to {most} bytes beside its data: URLs. This one has {size}.",
            HTTPStatus.BAD_REQUEST,
        )
