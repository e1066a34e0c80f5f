"""See a disconnect behind an HTTP middleware, such as the one that --api-key adds.

Starlette polls for it without waiting, and a middleware never answers that quickly.
"""

import asyncio

from fastapi import Depends, Request


async def _watch(request: Request) -> None:
    watchers: list[asyncio.Task[None]] = []

    async def wait() -> None:  # The wait also ends with the response.
        while (await request.receive())["type"] != "http.disconnect":
            pass

    async def is_disconnected() -> bool:
        if not watchers:
            watchers.append(asyncio.create_task(wait()))
        return watchers[0].done()

    request.is_disconnected = is_disconnected


WATCH = Depends(_watch)
