"""Tell the engine at once when a stream's client has gone.

vLLM counts on the cancellation reaching its own generator. Our layer reads ahead in a task of its
own, so the cancellation may find that generator idle, and only the garbage collector would end it.
"""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator
from typing import Any

_cancelling: set[asyncio.Future[None]] = set()  # The loop holds a task only weakly.


async def abort_on_exit(results: Any, stream: AsyncIterator[Any]) -> AsyncIterator[Any]:
    """Pass the stream on. However it ends, cancel the engine's `results`."""
    try:
        async for item in stream:
            yield item
    finally:
        if inspect.isasyncgen(results):
            task = asyncio.ensure_future(_cancel(results))  # A cancelled task can't await.
            _cancelling.add(task)
            task.add_done_callback(_cancelling.discard)


async def _cancel(results: Any) -> None:
    while results.ag_running:
        await asyncio.sleep(0.01)
    with contextlib.suppress(asyncio.CancelledError, StopAsyncIteration):
        await results.athrow(asyncio.CancelledError())
