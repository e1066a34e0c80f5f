"""Sweeps of the fake server."""

import base64
import json
import subprocess
import sys
import time
from pathlib import Path

import psutil
from click.testing import CliRunner

from patcher.cli import main
from patcher.smoke.features import RED_SQUARE
from tests.speculation import fake_vllm

FAKE = [sys.executable, "-S", fake_vllm.__file__]
PLAN = f"""
format = 1

[server]
command = {json.dumps(FAKE)}
stop_timeout = 0.2

[workload]
count = 4
warmup = 1
"""
# Whether a fake server comes out faster is chance, so a finished sweep may be inconclusive.
FINISHED = (0, 5)


def variant(name, *quirks, tokens=2, more=""):
    arguments = json.dumps([f"--quirk={quirk}" for quirk in quirks])
    return f"""
[[variant]]
name = "{name}"
method = "ngram"
tokens = {tokens}
arguments = {arguments}
{more}
"""


def write_plan(*parts):
    Path("plan.toml").write_text(PLAN + "\n".join(parts))


def sweep(*arguments, status=FINISHED, plan="plan.toml"):
    words = ["sweep", plan, "--json", *map(str, arguments)]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code in (status if isinstance(status, tuple) else (status,)), result.output
    return json.loads(result.stdout) | {"shown": result.stderr}


def refusal(*arguments, status=2, plan="plan.toml"):
    return " ".join(sweep(*arguments, status=status, plan=plan)["error"].values())


def in_background(*arguments, before=()):
    command = [*before, sys.executable, "-m", "patcher", "sweep", "plan.toml", *arguments]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def journal(key):
    """What the fake servers noted, of one kind."""
    lines = Path("journal").read_text().split("\n")[:-1] if Path("journal").exists() else []
    return [event for event in map(json.loads, lines) if key in event]


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def survivors():
    pids = [e["pid"] for e in journal("started")] + [e["worker"] for e in journal("worker")]
    return list(filter(is_running, pids))


def names(report):
    return [run["name"] for run in report["runs"]]


def rows(report):
    return {row["name"]: row for row in report["variants"]}


def ixsmi(*used):
    """In the layout of the vendor's tool."""
    lines = [
        f"| {n}    Iluvatar BI-V100         | 00000000:4{n}:00.0     | 1500MHz   1200MHz    |\n"
        f"| 0%   31C   P0    48W / 250W   | {mib}MiB / 32768MiB  | 0%        Default    |\n"
        for n, mib in enumerate(used)
    ]
    Path("table.new").write_text("".join(lines))
    Path("table.new").replace("table")
    return '[devices]\ncommand = ["cat", "table"]\n'


PNG = base64.b64decode(RED_SQUARE.partition(",")[2])
