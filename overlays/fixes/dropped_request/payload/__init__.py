"""Pass the loss of a client on to the engine."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any


async def wait_or_cancel(futures: Sequence[asyncio.Future[Any]], **options: Any) -> Any:
    """Like `asyncio.wait`, which when it is cancelled leaves the futures running."""
    try:
        return await asyncio.wait(futures, **options)
    except asyncio.CancelledError:
        for future in futures:
            future.cancel()
        raise
