"""Init: resolve the root, lock it, and settle an interrupted run."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from patcher.errors import BadInput, DoesNotFit, Unavailable
from patcher.patching import transaction
from patcher.patching.receipt import STATE
from patcher.tree.filesystem import Directory, Kind


@dataclass(frozen=True)
class Run:
    root: Directory
    recovered: str | None  # What became of an interrupted run: "finished" or "undone".


@contextlib.contextmanager
def init(path: Path, *, writing: bool) -> Iterator[Run]:
    """Hold the root for one run. Readers share it, and create and change nothing."""
    if not path.is_dir():
        raise BadInput(f"--root {path} is not a folder", "Give the top of the image's filesystem.")
    root = Directory(path.resolve())
    if not root.path.samefile(path):  # /proc/PID/root reads as "/", which would be this machine.
        raise BadInput(
            f"--root {path} has no path of its own here: its link names {root.path}",
            "For a running container, run patcher inside it.",
        )
    with _lock(root, exclusive=writing):
        state = root.entry(STATE)
        if state and state.kind is not Kind.FOLDER:
            raise DoesNotFit(
                f"{STATE} should be patcher's own folder, but is a {state.kind.name.lower()}",
                "Move it away.",
            )
        yield Run(root, transaction.recover(root) if writing else None)


@contextlib.contextmanager
def _lock(root: Directory, *, exclusive: bool) -> Iterator[None]:
    # The lock is on the folder itself: no file to leave behind, and it dies with the process.
    descriptor = os.open(root.path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Unavailable(
                f"Another patcher run holds the lock on {root.path}", "Wait for it to end."
            ) from None
        yield
    finally:
        os.close(descriptor)
