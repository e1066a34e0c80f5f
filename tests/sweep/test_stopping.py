"""What a sweep stops, what it leaves alone, and how it resumes."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from patcher.errors import Unavailable
from patcher.processes import hold
from patcher.sweep import sweeping
from patcher.sweep.devices import DeviceMonitor
from patcher.sweep.running import Runner
from patcher.sweep.sweeping import machine_lock
from tests.image.services import free_port
from tests.support import write
from tests.sweep.plans import (
    FAKE,
    in_background,
    ixsmi,
    journal,
    names,
    refusal,
    rows,
    survivors,
    sweep,
    variant,
    wait_for,
    write_plan,
)

pytestmark = pytest.mark.slow
FOLDER = Path("sweeps/plan")
ORDER = ["main/baseline=first", "main/v", "main/baseline=middle", "main/baseline=last"]


@contextlib.contextmanager
def bystander(port=0):
    """Someone else's server, started with the very command that ours are."""
    process = subprocess.Popen([*FAKE, "--port", str(port)], env={"CUDA_VISIBLE_DEVICES": "0"})
    try:
        wait_for(lambda: psutil.Process(process.pid).net_connections())
        yield
        assert process.poll() is None
    finally:
        process.kill()
        process.wait()


def finished():
    return {path: path.read_bytes() for path in FOLDER.glob("runs/*/*/run.json")}


def assert_resumes():
    before, starts = finished(), len(journal("started"))
    report = sweep()
    assert names(report) == ORDER
    assert before.items() <= finished().items()
    assert len(journal("started")) - starts == len(ORDER) - len(before)
    for path in FOLDER.glob("runs/*/*/answers.jsonl"):
        ids = [json.loads(line)["id"] for line in path.read_text().splitlines()]
        assert len(ids) == len(set(ids)) == 4
    assert not survivors()


@pytest.fixture
def hanging(monkeypatch):
    """A sweep whose second server has answered one prompt, and hangs on the next."""
    write_plan(variant("v", "worker", "hanging"))
    with monkeypatch.context() as patch:
        patch.setenv("FAKE_HANG", "1")
        process = in_background()
    try:
        wait_for(lambda: journal("hanging"))
        yield process
    finally:
        process.kill()
        process.wait()


def test_a_killed_sweep_stops_its_servers_and_resumes(hanging):
    assert "Another sweep is writing" in refusal(status=4)
    with bystander():
        hanging.kill()
        wait_for(lambda: not survivors())
        assert_resumes()
    assert len((FOLDER / "earlier/main/v.1/answers.jsonl").read_text().splitlines()) == 1


@pytest.mark.thorough
def test_servers_whose_supervisor_was_killed_too_are_stopped_on_resuming(hanging, monkeypatch):
    monkeypatch.setattr("patcher.sweep.processes.ORPHAN_GRACE_S", 0.1)
    hanging.send_signal(signal.SIGSTOP)
    for process in (*psutil.Process(hanging.pid).children(), hanging):
        process.kill()
    hanging.wait()
    assert len(survivors()) == 2
    with bystander():
        assert_resumes()


@pytest.mark.thorough
def test_an_interrupted_sweep_reports_what_it_has(hanging):
    hanging.terminate()
    assert hanging.wait() == 5
    assert not survivors()
    assert names(json.loads((FOLDER / "report.json").read_text())) == ORDER[:1]


@pytest.mark.thorough
def test_a_sweep_under_nohup_outlives_its_terminal():
    write_plan(variant("v"))
    process = in_background(before=["nohup"])
    wait_for(lambda: journal("started"))
    process.send_signal(signal.SIGHUP)
    process.wait()
    assert len(finished()) == len(ORDER)


@pytest.mark.thorough
@pytest.mark.parametrize("moment", range(12))
def test_a_sweep_killed_at_any_point_resumes(moment):
    write_plan(variant("v", "worker"))
    process = in_background()
    wait_for(lambda: len(list(FOLDER.glob("runs/*/*"))) > moment // 3)
    time.sleep((0, 0.15, 0.3)[moment % 3])
    process.kill()
    process.wait()
    with hold(FOLDER / "servers.lock", Unavailable("a supervisor is still there"), timeout=60):
        assert not survivors()
    assert_resumes()


def test_a_deadline_stops_cleanly_and_only_the_same_sweep_resumes():
    Path("model").mkdir()
    write_plan(variant("v"))
    plan = Path("plan.toml").read_text().replace("[server]", '[server]\nmodel = "model"')
    Path("plan.toml").write_text(plan + "[[lane]]\ndelay = 300")
    assert "the deadline has passed" in refusal("--deadline", 0.7, status=5)
    assert not journal("started")
    Path("plan.toml").write_text(f"# Only the form has changed.\n{plan}")
    assert_resumes()
    assert_resumes()

    Path("prompts.txt").write_text("Another prompt")
    assert "changed: plan " in refusal("--set", "variant.v.tokens=3")
    assert "changed: prompts " in refusal("--prompts", "prompts.txt")
    Path("model/weights").touch()
    assert "changed: models " in refusal()
    assert len(finished()) == 4


@pytest.mark.thorough
def test_a_deadline_stops_a_server_that_is_starting():
    write_plan(variant("v"))
    report = sweep("--deadline", 1, "--", "--quirk=worker", "--quirk=mute", status=5)
    assert (report["status"], report["runs"], survivors()) == ("INCONCLUSIVE", [], [])


@pytest.mark.thorough
def test_a_failed_run_is_made_again_only_when_asked():
    write_plan(variant("v", "crash"))
    for arguments, starts in (([], 4), ([], 4), (["--retry"], 6)):
        assert rows(sweep(*arguments, status=1))["v"]["verdict"] == "failed"
        assert len(journal("started")) == starts
    assert sorted(p.name for p in FOLDER.glob("earlier/main/*")) == ["baseline=last.1", "v.1"]


def test_a_busy_port_or_device_is_refused_and_its_process_survives(monkeypatch):
    port = free_port()
    write_plan(ixsmi(29697, 300), f"[[lane]]\nport = {port}\ndevices = [0]", variant("v"))

    def on(*devices):
        return (
            "--output",
            f"out{devices}",
            "--set",
            f"lane=[{{port={port}, devices={list(devices)}}}]",
        )

    with bystander(port):
        assert "device 0 has 29697 MiB in use" in refusal(status=4)
        assert "device 0 has" in refusal(*on(), status=4)
        assert f"Port {port}: Address already in use" in refusal(*on(1), status=4)
    assert "doesn't list device 2" in refusal(*on(1, 2))
    with hold(machine_lock("device-1"), Unavailable("")):
        assert "device 1 is locked" in refusal(*on(1), status=4)
    with hold(Path("mine"), Unavailable("")):
        own = "--output", "own", "--set", 'lane=[{devices=[1], lock="mine"}]'
        assert "its `lock` is locked" in refusal(*own, status=4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert "device 1 is not in CUDA_VISIBLE_DEVICES=0" in refusal(*on(1))
    assert not journal("started")


@pytest.mark.thorough
def test_a_server_that_takes_the_port_meanwhile_is_not_measured(monkeypatch):
    port = free_port()
    monkeypatch.setattr(sweeping, "free_port", lambda _: asyncio.sleep(0, port))
    write_plan(variant("v"))
    with bystander(port):
        report = sweep(status=1)
    assert all("Address already in use" in run["cause"][0] for run in report["runs"])


@pytest.mark.thorough
def test_the_next_server_waits_for_the_memory_to_come_back(monkeypatch):
    write_plan(ixsmi(0), "[[lane]]\ndevices = [0]", variant("v"))
    run, busy, seen = Runner.run, DeviceMonitor.busy, []

    async def leave_memory_in_use(runner, step, port):
        assert "| 0MiB" in Path("table").read_text()
        result = await run(runner, step, port)
        ixsmi(20000)
        return result

    def free_it_once_seen(devices, numbers):
        if (found := busy(devices, numbers)) and not seen:  # The second time, it never comes back.
            seen.append(found)
            ixsmi(0)
        return found

    monkeypatch.setattr(DeviceMonitor, "busy", free_it_once_seen)
    monkeypatch.setattr(Runner, "run", leave_memory_in_use)
    report = sweep("--set", "devices.release_timeout=1.5", status=4)
    assert names(report) == ORDER[:2]
    assert "20000 MiB in use, 1.5 s after our server ended" in report["error"]["message"]


def test_the_targets_tool_and_variable_tell_the_devices(monkeypatch, tmp_path):
    ixsmi(0, 5000)
    write(tmp_path / "bin/xpu-smi", "#!/bin/sh\ncat table\n").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    write_plan("[[lane]]\ndevices = [1]", variant("v"))
    kunlun = ("--set", "server.target='kunlun'")
    assert "device 1 has 5000 MiB in use" in refusal(*kunlun, status=4)
    monkeypatch.setenv("XPU_VISIBLE_DEVICES", "0")
    assert "device 1 is not in XPU_VISIBLE_DEVICES=0" in refusal(*kunlun)
