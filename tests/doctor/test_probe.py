"""The probe's supervision, with this Python and a torch of a few lines."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from patcher.doctor.rounds import PROBE
from tests.support import patcher, write

HANG = "signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(600)"


@pytest.fixture
def torch(tmp_path, monkeypatch):
    """Sets what happens when the cards are counted. Returns the file for that process's id."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def counting(body):
        source = f"""
import os, pathlib, signal, time
__version__ = "0.1"
class cuda:
    def device_count():
        pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(os.getpid()))
        {body}
"""
        write(tmp_path / "site/torch.py", source)
        return tmp_path / "pid"

    return counting


def doctor(*options, status=4, python=sys.executable):
    return patcher("doctor", "--python", python, "--no-prices", *options, status=status).stderr


def test_a_process_that_hangs_is_killed(torch):
    pid = torch(HANG)
    assert "torch can't count the cards: no answer in 2 s" in doctor("--timeout", 2)
    assert not psutil.pid_exists(int(pid.read_text()))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return 0", "torch 0.1 sees no card"),
        ("raise OSError('no driver')", "OSError: no driver"),
        ("print('bad ioctl', flush=True); os._exit(7)", "status 7, after: bad ioctl"),
        ("return 1", "The CPU can't compute the answers: ImportError"),
    ],
)
def test_a_torch_that_is_of_no_use_is_explained(torch, body, message):
    torch(body)
    assert message in doctor()


@pytest.mark.parametrize(
    ("cards", "status", "message"),
    [("", 4, "hides every card"), ("-1", 4, "hides every card"), ("1, 1", 2, "a card twice")],
)
def test_named_cards_are_not_counted(torch, monkeypatch, cards, status, message):
    pid = torch("return 4")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", cards)
    assert message in doctor(status=status)
    assert not pid.exists()


def test_a_program_that_is_no_python_is_explained(tmp_path):
    program = write(tmp_path / "python", "#!/bin/sh\necho too old; exit 1\n")
    program.chmod(0o755)
    assert "ended before its work was done: too old" in doctor(python=program)


def test_a_process_that_outlives_sigkill_is_reported_and_not_waited_for(torch, tmp_path):
    pid = torch(HANG)
    job = {"task": "survey", "variables": {}, "arguments": {}, "skip": []}
    plan = {"jobs": [job], "together": False, "limit": 2, "start_limit": 60}
    write(tmp_path / "round.json", json.dumps(plan))
    program = (
        "import pathlib, subprocess; from patcher_probe import supervisor;"
        "subprocess.Popen.kill = lambda self: None;"
        f"supervisor.run_round(pathlib.Path({str(tmp_path)!r}))"
    )
    try:
        subprocess.run([sys.executable, "-c", program], cwd=PROBE, check=True, timeout=120)
    finally:
        os.kill(int(pid.read_text()), signal.SIGKILL)
    last = json.loads((tmp_path / "0.jsonl").read_text().splitlines()[-1])
    assert (last["step"], last["status"]) == ("survey", "unkillable")
    assert pid.read_text() in last["detail"]


def test_a_terminated_doctor_leaves_no_process(torch):
    pid = torch(HANG)
    command = "doctor", "--python", sys.executable, "--no-prices", "--timeout", "500"
    with subprocess.Popen([sys.executable, "-m", "patcher", *command]) as running:
        while not (pid.exists() and pid.read_text()):
            assert running.poll() is None
            time.sleep(0.05)
        running.terminate()
    assert not psutil.pid_exists(int(pid.read_text()))
