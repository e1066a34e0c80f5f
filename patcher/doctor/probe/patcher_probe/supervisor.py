"""Start a round's jobs, each in a process of its own, and end those that fall silent.

This process never touches a card, so it can't hang with one.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from .journal import START, Journal, read_round

_PROBE = Path(__file__).parent.parent
_GRACE_S = 3
_POLL_S = 0.05


class Job:
    def __init__(self, folder: Path, index: int, variables: dict[str, str | None]) -> None:
        self.journal, self._log = Journal(folder, index), folder / f"{index}.log"
        self.journal.note(START, "running")
        merged = {**os.environ, **variables}
        with self._log.open("wb") as log:
            fcntl.flock(log, fcntl.LOCK_EX)  # It lasts until all that write to the log have ended.
            self.process = subprocess.Popen(
                [sys.executable, str(_PROBE), str(folder), str(index)],
                env={name: value for name, value in merged.items() if value is not None},
                stdout=log,
                stderr=log,
            )

    def has_ended(self) -> bool:
        """With its helpers, such as the one that frees a killed process's shared memory."""
        with self._log.open() as log, contextlib.suppress(BlockingIOError):
            fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return self.process.poll() is not None
        return False

    def last_words(self) -> str:
        status = self.process.returncode
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        lines = self._log.read_text(errors="replace").strip().splitlines()
        return ", after: ".join([str(cause), *lines[-1:]])


def run_round(folder: Path) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    plan = read_round(folder)
    jobs: list[Job] = []
    try:
        for index, job in enumerate(plan["jobs"]):
            jobs.append(Job(folder, index, job["variables"]))
        silence = _watch(jobs, plan)
        alive = [job for job in jobs if job.process.poll() is None]
    finally:
        _end(jobs)
    for job in jobs:
        step = job.journal.running()
        if job.process.poll() is None:
            detail = f"its process, {job.process.pid}, survived SIGKILL"
            job.journal.note(step or "exit", "unkillable", detail)
        elif step and job not in alive:
            job.journal.note(step, "crashed", job.last_words())
        elif step and silence:
            job.journal.note(step, "hung", f"no answer in {silence:g} s")
        elif step:
            job.journal.note(step, "stopped", "another rank had failed")
    (folder / "done").touch()


def _watch(jobs: list[Job], plan: Any) -> float | None:
    """Wait for the round's end. Returns the limit, if no job has made a step for that long."""
    written, since = 0, time.monotonic()
    while alive := [job for job in jobs if job.process.poll() is None]:
        if plan["together"] and any(job.process.returncode for job in jobs):
            break
        if (size := sum(job.journal.path.stat().st_size for job in jobs)) != written:
            written, since = size, time.monotonic()
        is_starting = any(job.journal.running() == START for job in alive)
        limit: float = plan["start_limit" if is_starting else "limit"]
        if time.monotonic() - since > limit:
            return limit
        time.sleep(_POLL_S)
    return None


def _end(jobs: list[Job]) -> None:
    """A process that is stuck in the driver outlives SIGKILL, so the wait has a limit too."""
    for job in jobs:
        job.process.kill()
    deadline = time.monotonic() + _GRACE_S
    while time.monotonic() < deadline and not all(job.has_ended() for job in jobs):
        time.sleep(_POLL_S)
