"""Keep a stream's connection open while its request is queued or in prefill."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from . import sse
from .events import Chunk, Json, KeepAlive, wants_events

_FIRST_WAIT_S, _INTERVAL_S = 2, 5


async def open_stream(stream: AsyncIterator[Any]) -> AsyncIterator[Any] | Json:
    """The stream kept alive, or the error that it opens with, while that can be an HTTP status."""
    first = asyncio.ensure_future(stream.__anext__())
    await asyncio.wait([first], timeout=_FIRST_WAIT_S)
    if first.done() and not first.cancelled():
        body = first.result().extras if wants_events() else sse.load(first.result())
        if isinstance(body, dict) and "error" in body and "choices" not in body:
            return dict(body["error"])
    return kept_alive(stream, as_events=wants_events(), coming=first)


async def kept_alive(
    stream: AsyncIterator[Any], *, as_events: bool, coming: asyncio.Future[Any] | None = None
) -> AsyncIterator[Any]:
    """`stream` has Chunks if `as_events`, or else SSE lines. `coming` is a read already begun."""
    wait = _FIRST_WAIT_S if coming is None else 0
    coming = coming or asyncio.ensure_future(stream.__anext__())
    try:
        while True:
            await asyncio.wait([coming], timeout=wait)
            if not coming.done():
                yield Chunk([KeepAlive()], {}) if as_events else KeepAlive.comment
            elif coming.cancelled() or isinstance(coming.exception(), StopAsyncIteration):
                return  # vLLM's generator cancels itself when the client has gone.
            else:
                yield coming.result()
                coming = asyncio.ensure_future(stream.__anext__())
            wait = _INTERVAL_S
    finally:
        coming.cancel()
