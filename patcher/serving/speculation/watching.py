"""Take snapshots of a running server's metrics."""

import asyncio
import contextlib
import time

from patcher.serving.smoke.client import Client, Request
from patcher.serving.speculation.metrics import Snapshot, between

METRICS = Request("/metrics")
LAG_S = 2.0


async def take_snapshot(client: Client) -> Snapshot:
    """Empty if the server has no metrics."""
    response = await client.send(METRICS)
    with contextlib.suppress(ValueError):
        if response.status == 200:
            return Snapshot.parse(response.text)
    return Snapshot.parse("")


async def settled(client: Client, before: Snapshot, own_tokens: int) -> Snapshot:
    """A server may count a request a moment after it has answered it."""
    deadline = time.monotonic() + LAG_S
    while True:
        after = await take_snapshot(client)
        counted = between(before, after, own_tokens).server_tokens
        if counted is None or counted >= own_tokens or time.monotonic() > deadline:
            return after
        await asyncio.sleep(0.05)
