"""Stop a run at each of its writes, by a kill or by an error."""

import errno
import itertools
import os
import resource
import shutil
import signal
import sys

import pytest
from click.testing import CliRunner

from patcher.cli import main
from patcher.patching.init import init
from tests.patching.toy import GREETING
from tests.support import patcher, refused, snapshot

_WRITES = {"os.mkdir", "os.rmdir", "os.rename", "os.remove", "os.link", "os.chmod", "os.utime"}
_FINISHED_FIRST = 99


def in_child(prepare, *arguments):
    """The exit status of a command in a process of its own, or minus the signal that ended it."""
    child = os.fork()
    if child == 0:
        status = 98
        try:
            sys.dont_write_bytecode = True
            was_reached = prepare()
            result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
            status = result.exit_code if not was_reached or was_reached() else _FINISHED_FIRST
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def stopped_at(step, stop, *arguments):
    """Python's audit hook sees each call that changes the disk, so the product needs no seam."""

    def prepare():
        writes = itertools.count()

        def hook(event, details):
            is_write = event in _WRITES or (event == "open" and details[2] & os.O_CREAT)
            if is_write and next(writes) == step:
                stop()

        sys.addaudithook(hook)
        return lambda: next(writes) > step

    return in_child(prepare, *arguments)


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def interrupt():
    raise KeyboardInterrupt


def copy_of(root, name="copy"):
    shutil.rmtree(root.with_name(name), ignore_errors=True)
    return shutil.copytree(root, root.with_name(name), symlinks=True)


def settled(root):
    with init(root, writing=True):
        return snapshot(root)


@pytest.mark.slow
@pytest.mark.parametrize("stop", [kill, fill_disk, interrupt])
@pytest.mark.parametrize("scene", ["first apply", "upgrade", "revert"])
def test_a_run_stopped_at_any_write_loses_nothing(toy, scene, stop):
    vendors = snapshot(toy.root)
    command = ["apply", toy.greeting, toy.model]
    if scene != "first apply":
        toy.apply()
        newer = toy.overlay("greeting", GREETING, "greet = str\n", version="2")
        command = ["apply", newer] if scene == "upgrade" else ["revert"]
    before, done = snapshot(toy.root), copy_of(toy.root, "done")
    patcher(*command, "--root", done)
    after, outcomes = snapshot(done), []

    for step in itertools.count():
        root = copy_of(toy.root)
        status = stopped_at(step, stop, *command, "--root", root)
        if status == _FINISHED_FIRST:
            break
        assert status in {kill: [-signal.SIGKILL], fill_disk: [0, 4], interrupt: [1]}[stop]
        reverted = copy_of(root, "reverted")
        patcher("revert", "--root", reverted)
        assert snapshot(reverted) == vendors

        outcomes.append([before, after].index(settled(root)))
        patcher(*command, "--root", root)
        assert snapshot(root) == after
    assert set(outcomes) == {0, 1}


def half_swapped(toy):
    for step in itertools.count():
        root = copy_of(toy.root, "half")
        assert stopped_at(step, kill, "apply", toy.greeting, toy.model, "--root", root) < 0
        if any("greet" in file.read_text() for file in root.rglob("server.py")):
            break
    return root


@pytest.mark.slow
def test_recovery_can_itself_be_killed_at_any_write(toy):
    vendors, half = snapshot(toy.root), half_swapped(toy)
    for step in itertools.count():
        root = copy_of(half)
        if stopped_at(step, kill, "revert", "--root", root) == _FINISHED_FIRST:
            break
        patcher("revert", "--root", root)
        assert snapshot(root) == vendors
    assert step > 5


def test_readers_report_an_interrupted_run_and_leave_it(toy):
    half = half_swapped(toy)
    assert "interrupted" in refused(half, "verify", status=1)
    assert "interrupted" in refused(half, "apply", "--dry-run")
    assert "interrupted run was found, and undone" in patcher("apply", "--root", half).stdout


def test_a_write_that_the_kernel_cuts_short_changes_nothing(toy):
    before = snapshot(toy.root)
    large = toy.overlay("large", payload="x = 1\n" * 4000)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    assert in_child(limit_file_size, "apply", toy.greeting, large, "--root", toy.root) == 4
    assert snapshot(toy.root) == before


def test_a_file_that_cannot_be_replaced_changes_nothing(toy, monkeypatch):
    """As when it is immutable or mounted over: neither a hard link nor a rename is allowed."""
    before, locked = snapshot(toy.root), str(toy.vllm / "server.py")

    def refusing(function):
        def call(*paths, **options):
            if locked in paths:
                raise PermissionError(errno.EPERM, "Operation not permitted")
            return function(*paths, **options)

        return call

    for name in ("replace", "link", "unlink"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    message = toy.run("apply", toy.greeting, toy.model, status=4).stderr
    assert "server.py: Operation not permitted. Nothing was changed" in message
    assert snapshot(toy.root) == before
