"""Init: resolve the root, lock it, and settle an interrupted run."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from patcher.errors import BadInput, DoesNotFit, Unavailable
from patcher.patching import transaction
from patcher.patching.receipt import STATE
from patcher.processes import hold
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
    taken = Unavailable(f"Another patcher run holds the lock on {root.path}", "Wait for it to end.")
    with hold(root.path, taken, shared=not writing):  # Locking the folder leaves no file behind.
        state = root.entry(STATE)
        if state and state.kind is not Kind.FOLDER:
            raise DoesNotFit(
                f"{STATE} should be patcher's own folder, but is a {state.kind.name.lower()}",
                "Move it away.",
            )
        yield Run(root, transaction.recover(root) if writing else None)
