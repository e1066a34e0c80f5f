"""Take snapshots of a running server's metrics."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from patcher.client.http import Client, Request
from patcher.speculation.metrics import Snapshot, Window, between

METRICS = Request("/metrics")
LAG_S = 2.0
OLD_GAUGES_S = 15  # The old engine collects every 5 s, publishes every 5 s, and only while at work.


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


async def window_of(
    client: Client,
    snapshots: tuple[Snapshot, Snapshot],
    own_tokens: int,
    depth: int,
    repeat: Callable[[], Awaitable[object]],
) -> Window:
    """`repeat` sends the same requests again, which leaves the rate of acceptance as it was."""
    before, after = snapshots
    window = between(before, after, own_tokens, depth)
    is_late = depth and after.is_old_engine and not (window.doubt or after.counts_rounds)
    deadline = time.monotonic() + OLD_GAUGES_S
    while is_late and not window.acceptance and time.monotonic() < deadline:
        await repeat()
        later = between(before, await take_snapshot(client), own_tokens, depth)
        window = replace(window, acceptance=later.acceptance)
    return window
