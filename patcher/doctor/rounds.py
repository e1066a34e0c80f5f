"""Run the probe. A round is some jobs that run at once, each in a process of its own."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from patcher.errors import Unavailable

PROBE = Path(__file__).with_name("probe")
VISIBLE = "CUDA_VISIBLE_DEVICES"
START = "start"
_START_LIMIT_S = 180  # Imports are slow in a container that has only just been pulled.

# Starts the probe on a round's folder, and gives a function that tells whether it still runs.
Launcher = Callable[[Path], AbstractContextManager[Callable[[], bool]]]


class Job(msgspec.Struct, frozen=True):
    task: str  # A module of the probe.
    variables: Mapping[str, str | None] = {}  # None unsets one.
    arguments: Mapping[str, object] = {}
    skip: Sequence[str] = ()  # Steps that an earlier process has tried.


class Outcome(msgspec.Struct, frozen=True):
    step: str
    # From the likeliest cause of a group's failure to the least likely.
    status: Literal["unkillable", "crashed", "wrong", "failed", "hung", "stopped", "passed"]
    detail: str = ""
    value: Any = None

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    def __str__(self) -> str:
        verb = {"unkillable": "hung", "wrong": "is wrong"}.get(self.status, self.status)
        return f"{self.step} {verb}: {self.detail}"


Journal = dict[str, Outcome]  # By step, in the order in which they ran.


def planned(journal: Journal) -> dict[str, bool]:
    """The job's steps, and for each whether the model can do without it."""
    steps: dict[str, bool] = journal[START].value or {}
    return steps


@dataclass
class Probe:
    launcher: Launcher
    scratch: Path
    limit: float  # Seconds for one step.
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def run(self, jobs: Sequence[Job], *, together: bool = False) -> list[Journal]:
        """Jobs that run `together` wait for each other, so one that fails ends the rest."""
        folder = self.scratch / f"round-{next(self._numbers)}"
        folder.mkdir()
        limits = {"limit": self.limit, "start_limit": max(self.limit, _START_LIMIT_S)}
        plan = {"jobs": jobs, "together": together, **limits}
        (folder / "round.json").write_bytes(msgspec.json.encode(plan))
        with self.launcher(folder) as is_running:
            _wait(folder, is_running, limits["start_limit"] + 30)
        return [_read(folder / f"{index}.jsonl") for index in range(len(jobs))]


def _wait(folder: Path, is_running: Callable[[], bool], patience: float) -> None:
    """A container with a stuck process never ends, so the probe says when it is done."""
    done = folder / "done"
    while is_running() and not done.exists():
        newest = max(path.stat().st_mtime for path in folder.glob("*.json*"))
        if time.time() - newest > patience:
            raise Unavailable(f"The probe has been silent for {patience:g} s", "Check its Python.")
        time.sleep(0.05)
    if not done.exists():
        log = folder / "log"
        said = log.read_text(errors="replace").strip().splitlines()[-1:] if log.exists() else []
        raise Unavailable(
            ": ".join(["The probe ended before its work was done", *said]),
            "It needs the Python that runs vLLM, 3.9 or later.",
        )


def _read(path: Path) -> Journal:
    lines = map(msgspec.json.decode, path.read_bytes().splitlines())
    ended = (msgspec.convert(line, Outcome) for line in lines if line["status"] != "running")
    return {outcome.step: outcome for outcome in ended}
