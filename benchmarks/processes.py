"""What a command costs, run as a process of its own."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

PATCHER = (sys.executable, "-m", "patcher")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    memory: int  # Bytes, at the peak.
    disk: int  # The same, in the watched folder.


def measure(command: Sequence[str | Path], watched: Path | None = None) -> Cost:
    start, disk = time.perf_counter(), 0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG if watched else 0))[0]:
        disk = max(disk, size_of(watched) if watched else 0)
        time.sleep(0.1)
    _, status, usage = ended
    if status:
        raise SystemExit(f"{command} failed")
    seconds = time.perf_counter() - start
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, disk)


def size_of(folder: Path) -> int:
    size = 0
    with contextlib.suppress(FileNotFoundError):  # A build's scratch files come and go.
        for path in folder.rglob("*"):
            size += path.lstat().st_size
    return size
