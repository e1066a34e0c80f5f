"""Take snapshots of a running server's metrics."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from patcher.client.http import Client, Request
from patcher.speculation.metrics import MetricsDelta, Snapshot, between

METRICS = Request("/metrics")
LAG_S = 2.0
V0_GAUGES_S = 15  # The V0 engine collects every 5 s, publishes every 5 s, and only while busy.


async def scrape(client: Client) -> Snapshot:
    """A snapshot of /metrics, which is empty if the server has none."""
    response = await client.send(METRICS)
    with contextlib.suppress(ValueError):
        if response.status == 200:
            return Snapshot.parse(response.text)
    return Snapshot.parse("")


async def settled(client: Client, before: Snapshot, own_tokens: int) -> Snapshot:
    """Scrape until the server has counted our tokens, which may be a moment after it answers."""
    deadline = time.monotonic() + LAG_S
    while True:
        after = await scrape(client)
        counted = between(before, after, own_tokens).server_tokens
        if counted is None or counted >= own_tokens or time.monotonic() > deadline:
            return after
        await asyncio.sleep(0.05)


async def measure_delta(
    client: Client,
    snapshots: tuple[Snapshot, Snapshot],
    own_tokens: int,
    depth: int,
    repeat: Callable[[], Awaitable[object]],
) -> MetricsDelta:
    """The change between snapshots. `repeat` keeps a V0 engine busy until its gauges appear."""
    before, after = snapshots
    window = between(before, after, own_tokens, depth)
    is_late = depth and after.is_v0_engine and not (window.doubt or after.counts_rounds)
    deadline = time.monotonic() + V0_GAUGES_S
    while is_late and not window.acceptance and time.monotonic() < deadline:
        await repeat()
        later = between(before, await scrape(client), own_tokens, depth)
        window = replace(window, acceptance=later.acceptance)
    return window
