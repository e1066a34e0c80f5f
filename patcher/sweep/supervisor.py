"""Run one command, and end all that it started once standard input closes.

That happens also when patcher is killed. This file runs as a program, and imports no patcher.
The first line of its input is JSON: `words`, `environment`, `cleanup` and `grace`.
"""

import contextlib
import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_POLL_S, _LAST_GRACE_S = 0.02, 5


def end(find: Callable[[], list[psutil.Process]], grace: float) -> None:
    """End what `find` gives. SIGTERM comes first, so that Python frees its shared memory."""
    for number, timeout in ((signal.SIGTERM, grace), (signal.SIGKILL, 60)):
        told: set[psutil.Process] = set()
        deadline = time.monotonic() + timeout
        while (alive := set(filter(_is_alive, find()))) and time.monotonic() < deadline:
            for process in alive - told:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)  # psutil makes sure that the id wasn't reused.
            told |= alive
            time.sleep(_POLL_S)


def clean_up(words: Sequence[str]) -> None:
    if words:
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(words, capture_output=True, stdin=subprocess.DEVNULL, timeout=120)


def _is_alive(process: psutil.Process) -> bool:
    """Whether a process still holds memory, as does a zombie whose other threads run."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False


def main() -> int:
    if not (line := sys.stdin.readline()).endswith("\n"):
        return 0
    order, asked = json.loads(line), []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: asked.append(True))
    # A worker whose parent dies becomes our child, even from a session of its own.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = subprocess.Popen(
            order["words"],
            env=os.environ | order["environment"],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        print(f"{type(error).__name__}: {order['words'][0]}: {error.strerror}")
        return 127
    while child.poll() is None and not (asked or select.select([sys.stdin], [], [], 0.05)[0]):
        pass
    child.terminate()  # A server ends its own workers in good order.
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(order["grace"])
    end(lambda: psutil.Process().children(recursive=True), min(order["grace"], _LAST_GRACE_S))
    clean_up(order["cleanup"])
    status = child.wait()
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
