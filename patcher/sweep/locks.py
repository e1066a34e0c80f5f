"""flock, which ends with the last process that holds it, and so is never stale."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from patcher.errors import PatcherError
from patcher.processes import try_lock


def machine_lock(name: str) -> Path:
    return Path(tempfile.gettempdir(), f"patcher-{name}.lock")


@contextlib.contextmanager
def hold(path: Path, refusal: PatcherError, timeout: float = 0) -> Iterator[int]:
    """Lock a path and give the descriptor. A child that inherits it holds the lock too."""
    # Linux lets nobody pass O_CREAT for another user's file in /tmp.
    descriptor = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT), 0o644)
    try:
        if not try_lock(descriptor, timeout):
            raise refusal
        yield descriptor
    finally:
        os.close(descriptor)
