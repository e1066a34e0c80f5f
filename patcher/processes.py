"""Process groups, locks and ports, for the commands that write a root or start servers."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

Process: TypeAlias = "subprocess.Popen[bytes]"


@contextlib.contextmanager
def process_group(
    command: Sequence[str],
    grace: float,
    wait_for_group: Callable[[], None] = lambda: None,
    **options: Any,
) -> Iterator[Process]:
    """Run a command in a group of its own, and end the whole group afterwards.

    The leader is asked first, since a server ends its workers in good order. Python's resource
    tracker ignores the SIGTERM that follows, and frees the others' shared memory.
    """
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options)

    def signal_group(number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        wait_for_group()

    try:
        yield process
    finally:
        try:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(grace)
            signal_group(signal.SIGTERM)
        finally:
            signal_group(signal.SIGKILL)
            process.wait()


def try_lock(descriptor: int, timeout: float, *, shared: bool = False) -> bool:
    """Whether a flock was taken in time. A flock ends with its last holder."""
    deadline = time.monotonic() + timeout
    while True:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)


@contextlib.contextmanager
def hold(path: Path, refusal: Exception, timeout: float = 0, shared: bool = False) -> Iterator[int]:
    """Lock a path and give the descriptor. A child that inherits it holds the lock too."""
    # Linux lets nobody pass O_CREAT for another user's file in /tmp.
    descriptor = os.open(path, os.O_RDONLY | (0 if path.exists() else os.O_CREAT), 0o644)
    try:
        if not try_lock(descriptor, timeout, shared=shared):
            raise refusal
        yield descriptor
    finally:
        os.close(descriptor)


def probe_port(port: int, *, reuse: bool) -> int:
    """Bind a loopback port and release it. 0 takes any. Raises OSError if the port is taken."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuse)
        probe.bind(("127.0.0.1", port))
        return int(probe.getsockname()[1])
