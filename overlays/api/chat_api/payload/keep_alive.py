"""Keep a stream's connection open while its request waits, or its prompt is read."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Any

_FIRST_WAIT_S, _INTERVAL_S = 2, 5


async def open_stream(events: AsyncIterator[str]) -> AsyncIterator[str] | dict[str, Any]:
    """The stream, or the error that it opens with, while that can still be an HTTP status."""
    first = asyncio.ensure_future(events.__anext__())
    await asyncio.wait([first], timeout=_FIRST_WAIT_S)
    if first.done() and not first.cancelled() and first.result().startswith('data: {"error"'):
        error: dict[str, Any] = json.loads(first.result().removeprefix("data: "))["error"]
        return error
    return _with_comments(first, events)


async def kept_alive(events: AsyncIterator[str]) -> AsyncIterator[str]:
    first = asyncio.ensure_future(events.__anext__())
    try:
        await asyncio.wait([first], timeout=_FIRST_WAIT_S)
        async for event in _with_comments(first, events):
            yield event
    finally:
        first.cancel()


async def _with_comments(
    coming: asyncio.Future[str], events: AsyncIterator[str]
) -> AsyncIterator[str]:
    try:
        while True:
            if not coming.done():
                yield ": keep-alive\n\n"
            elif coming.cancelled() or isinstance(coming.exception(), StopAsyncIteration):
                return  # The vendor's code cancels itself when the client has gone.
            else:
                yield coming.result()
                coming = asyncio.ensure_future(events.__anext__())
            await asyncio.wait([coming], timeout=_INTERVAL_S)
    finally:
        coming.cancel()
