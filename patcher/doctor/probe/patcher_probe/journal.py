"""Run a job's steps. Each is noted before it begins, so that a hang or a crash has a name."""

from __future__ import annotations

import importlib
import json
import os
import traceback
from pathlib import Path
from typing import Any, Callable, NamedTuple

START = "start"  # The imports, and whatever else a job does before it touches a card.


class Step(NamedTuple):
    name: str
    run: Callable[[], Any]  # What it returns goes into the journal.
    optional: bool = False  # Whether the model can do without it.
    vital: bool = False  # Whether the job ends if it fails.


class Wrong(Exception):
    """A step ran to its end, and its result is wrong."""


class Journal:
    def __init__(self, folder: Path, job: int) -> None:
        self.path = folder / f"{job}.jsonl"

    def note(self, step: str, status: str, detail: str = "", **more: Any) -> None:
        with self.path.open("a") as stream:
            print(json.dumps(dict(step=step, status=status, detail=detail, **more)), file=stream)

    def running(self) -> str | None:
        """The step that has begun and not ended."""
        *whole_lines, _ = self.path.read_text().split("\n")
        last = json.loads(whole_lines[-1])
        return last["step"] if last["status"] == "running" else None


def read_round(folder: Path) -> Any:
    return json.loads((folder / "round.json").read_text())


def run_job(folder: Path, index: int) -> None:
    job, journal = read_round(folder)["jobs"][index], Journal(folder, index)
    steps: list[Step] = []

    def start() -> dict[str, bool]:
        task = importlib.import_module(f"{__package__}.{job['task']}")
        steps.extend(task.steps(folder, **job["arguments"]))
        return {step.name: step.optional for step in steps}

    _run(Step(START, start, vital=True), journal)
    for step in steps:
        if step.vital or step.name not in job["skip"]:
            _run(step, journal)


def _run(step: Step, journal: Journal) -> None:
    journal.note(step.name, "running")
    try:
        journal.note(step.name, "passed", value=step.run())
    except Wrong as wrong:
        journal.note(step.name, "wrong", str(wrong))
        if step.vital:
            os._exit(1)
    except Exception as error:
        traceback.print_exc()
        summary = f"{type(error).__name__}: {error}".splitlines()[0]
        journal.note(step.name, "failed", summary)
        if step.vital or not _card_answers():
            os._exit(1)  # An orderly exit would wait for the card.


def _card_answers() -> bool:
    """After some errors every call fails, and only a new process can try the next step."""
    import torch

    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True
