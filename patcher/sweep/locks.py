"""flock, which ends with the last process that holds it, and so is never stale."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from patcher.errors import PatcherError


def machine_lock(name: str) -> Path:
    return Path(tempfile.gettempdir(), f"patcher-{name}.lock")


@contextlib.contextmanager
def hold(path: Path, refusal: PatcherError, patience: float = 0) -> Iterator[int]:
    """The descriptor. A child that inherits it holds the lock too."""
    # Linux lets nobody pass O_CREAT for another user's file in /tmp.
    descriptor = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT), 0o644)
    try:
        deadline = time.monotonic() + patience
        while not _take(descriptor):
            if time.monotonic() >= deadline:
                raise refusal
            time.sleep(0.02)
        yield descriptor
    finally:
        os.close(descriptor)


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
