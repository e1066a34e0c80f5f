"""Runs inside/operations.py on a stage."""

import json
import subprocess
import tempfile
from pathlib import Path

import msgspec

from benchmarks.card.recording import environment
from benchmarks.card.trace import Step
from patcher.rehearsal.stage import set_stage

_PROGRAM = Path(__file__).with_name("inside") / "operations.py"


def record_programs(root, programs):
    """For each expression: its step, and its value if that is a number or a list."""
    programs = list(programs)
    with tempfile.TemporaryDirectory() as folder:
        stage = set_stage(Path(folder), root, "meta", [])
        with stage.lifeline():
            command = [stage.python(print), _PROGRAM, json.dumps(programs)]
            run = subprocess.run(command, env=environment(stage), capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    answers = msgspec.json.decode(run.stdout, type=list[tuple[Step, object]])
    return dict(zip(programs, answers, strict=True))
