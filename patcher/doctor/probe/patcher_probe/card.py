"""The card of this process."""

from __future__ import annotations

import statistics
import time
from typing import Any, Callable

import torch

DEVICE = "cuda"
SHRINK = 1  # Large sizes are divided by this. The stand-ins raise it, since a CPU is slow.
_BATCH_S, _MOST_CALLS = 0.02, 2000


def open_card(index: int = 0) -> dict[str, Any]:
    torch.cuda.set_device(index)
    free, total = torch.cuda.mem_get_info()
    return {"name": torch.cuda.get_device_name(index), "memory": total, "free": free}


def seconds(call: Callable[[], Any], calls: int | None = None) -> float:
    """One call's time: the median of three batches. Ranks must agree, so they give `calls`."""

    def batch(size: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(size):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / size

    batch(1)  # The first call loads the kernel.
    calls = calls or min(int(_BATCH_S / batch(2)) + 1, _MOST_CALLS)
    return statistics.median(batch(calls) for _ in range(3))
