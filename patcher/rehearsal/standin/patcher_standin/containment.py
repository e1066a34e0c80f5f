"""Keep a rehearsal's processes on this machine, and no longer than patcher's own."""

from __future__ import annotations

import fcntl
import os
import shutil
import socket
import sys
import threading
from pathlib import Path
from typing import Any


def end_with_patcher(stage: Path) -> None:
    # Each process holds this lock until it ends, so patcher can tell when all of them have.
    fcntl.flock(os.open(stage / "presence", os.O_RDONLY), fcntl.LOCK_SH)
    # Python's resource tracker ends by itself, after freeing what the others leave.
    if any("resource_tracker" in word for word in getattr(sys, "orig_argv", ())):
        return

    def watch() -> None:
        try:
            with open(stage / "lifeline") as lifeline:
                fcntl.flock(lifeline, fcntl.LOCK_SH)
            shutil.rmtree(stage, ignore_errors=True)
        finally:
            os._exit(1)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()


def bind_to_loopback() -> None:
    """The tree binds to every interface whatever --host says."""
    bind = socket.socket.bind

    def bind_here(self: socket.socket, address: Any) -> None:
        loopback = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}.get(self.family)
        if loopback:
            # A rehearsal may be started again at once on the same port.
            self.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, bool(address[1]))
            address = (loopback, *address[1:])
        bind(self, address)

    socket.socket.bind = bind_here  # type: ignore[method-assign,assignment]
