"""Start a command under a supervisor, and leave nothing of it behind. Nothing else is signalled."""

import asyncio
import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from patcher.argv import mentions
from patcher.client.redaction import HIDDEN
from patcher.processes import Process
from patcher.sweep import supervisor

MARK = "PATCHER_SWEEP"  # A variable that marks every process of a sweep.
ORPHAN_GRACE_S = 10.0
_SECRET = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)\Z", re.I)
_SECRET_FLAGS = ("--api-key", "--hf-token")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)([^/\s]+)@")  # As in HTTPS_PROXY.


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    cleanup: Sequence[str] = ()  # A command that ends what is no descendant, such as a container.

    @property
    def secrets(self) -> list[str]:
        texts = (*self.words, *self.environment.values())
        return [
            *self._keys,
            *(value for name, value in self.environment.items() if _SECRET.search(name)),
            *(found[2] for text in texts for found in _URL_PASSWORD.finditer(text)),
        ]

    @property
    def _keys(self) -> list[str]:
        """The values of the secret flags, even those that a later flag overrides."""
        return [key for f in _SECRET_FLAGS for keys in mentions(self.words, f) for key in keys]

    def __str__(self) -> str:
        """The command as a shell would take it, without its secrets."""

        def shown(word: str) -> str:
            flag, _, value = word.partition("=")
            if word in self._keys:
                return HIDDEN
            return f"{flag}={HIDDEN}" if value in self._keys else _without_password(word)

        settings = (
            f"{name}={shlex.quote(HIDDEN if _SECRET.search(name) else _without_password(value))}"
            for name, value in self.environment.items()
        )
        return " ".join((*settings, shlex.join(map(shown, self.words))))


def _without_password(text: str) -> str:
    return _URL_PASSWORD.sub(rf"\1{HIDDEN}@", text)


@contextlib.asynccontextmanager
async def supervised(
    command: Command, log: Path, mark: str, locks: Sequence[int], grace: float
) -> AsyncIterator[Process]:
    """Run a command under a supervisor, which holds `locks` and ends with the command's status."""
    order = {
        "words": command.words,
        "environment": {"PYTHONUNBUFFERED": "1", **command.environment, MARK: mark},
        "cleanup": command.cleanup,
        "grace": grace,
    }
    with log.open("ab") as stream:
        process = subprocess.Popen(
            [sys.executable, supervisor.__file__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=stream,
            stderr=subprocess.STDOUT,
            pass_fds=locks,
            start_new_session=True,
        )

    def stop() -> None:
        process.communicate()
        if process.returncode < 0:  # The supervisor itself was killed.
            end_orphans(mark, command.cleanup)

    try:
        assert process.stdin
        process.stdin.write(json.dumps(order).encode() + b"\n")
        yield process
    finally:
        # Stop in a thread, which finishes even if this task is cancelled.
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, stop))


def end_orphans(mark: str, cleanup: Sequence[str]) -> None:
    """End what a killed supervisor left: each process with the mark, and its descendants."""
    found: set[psutil.Process] = set()

    def find() -> list[psutil.Process]:
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get(MARK) == mark:
                    found.update((process, *process.children(recursive=True)))
        return list(found)

    supervisor.end(find, ORPHAN_GRACE_S)
    supervisor.clean_up(cleanup)
