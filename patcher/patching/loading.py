"""`verify --import`: load the patched modules in the image's own interpreter."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from patcher.patching.detect import System
from patcher.patching.receipt import Receipt
from patcher.patching.report import Check, Finding
from patcher.tree.filesystem import Directory
from patcher.tree.installation import Installation
from patcher.tree.modules import Unknowable, is_patchable

TIME_LIMIT_S = 600
_MARK = "patcher-loaded:"  # Importing vLLM prints to stdout too.

_PROGRAM = f"""
import importlib, json, os, sys, traceback
del sys.path[0]  # The working directory, where another vllm/ may lie.
print("{_MARK}", "{{}}", flush=True)
broken = None  # A package that fails half way is not safe to import again.
for wanted in sys.argv[1:]:
    name, _, attribute = wanted.partition(":")
    package = name.partition(".")[0]
    try:
        if broken:
            raise broken
        module = importlib.import_module(name)
        if attribute:
            getattr(module, attribute)
        result = dict(file=os.path.realpath(module.__file__))
    except BaseException as error:
        broken = None if package in sys.modules else error
        place = traceback.extract_tb(error.__traceback__)[-1]
        result = dict(error="%s: %s (%s:%d)" % (type(error).__name__, error, *place[:2]))
        if isinstance(error, ModuleNotFoundError):
            result["missing"] = error.name
    print("\\n{_MARK}", json.dumps({{wanted: result}}), flush=True)
"""


class _Interpreter(NamedTuple):
    command: list[str]
    sees: Callable[[str], str]  # A path in the root, as that interpreter names it.


def check_loading(
    root: Directory, system: System, receipt: Receipt | None, python: Path | None
) -> Check:
    """`python` is an interpreter outside the root, to use in place of the image's."""
    check = Check("loading", f"modules load in {python or system.interpreter or 'an interpreter'}")
    if receipt is None:
        check.unchecked.append(Finding("/", "no module is patched, so none was loaded"))
        return check
    for installation in system.installations:
        records = [r for r in receipt.files if r.installation == installation.path and r.module]
        wanted = {record.module: record.path for record in records}
        wanted |= {e.leads_to: r.path for r in records for e in r.edits if e.leads_to}
        if not wanted:
            continue
        try:
            _load(check, _interpreter(root, system, python), system, installation, wanted)
        except Unknowable as reason:
            check.unchecked.append(Finding(installation.path, str(reason)))
    return check


def _interpreter(root: Directory, system: System, python: Path | None) -> _Interpreter:
    if python:
        return _Interpreter([str(python.absolute())], root.host_path)
    if system.interpreter is None:
        raise Unknowable("the root has no interpreter; name another with --python")
    if root.path == Path("/"):
        return _Interpreter([system.interpreter], str)
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])
    if os.geteuid() == 0 and (chroot := shutil.which("chroot", path=search)):
        return _Interpreter([chroot, str(root.path), system.interpreter], str)
    if unshare := shutil.which("unshare", path=search):
        command = [unshare, "--map-root-user", f"--root={root.path}", system.interpreter]
        return _Interpreter(command, str)
    raise Unknowable("entering the root needs chroot or unshare")


def _load(
    check: Check,
    interpreter: _Interpreter,
    system: System,
    installation: Installation,
    wanted: dict[str, str],
) -> None:
    libraries = [*system.target.python.libraries, os.environ.get("LD_LIBRARY_PATH", "")]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(interpreter.sees, installation.sites)),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
        "VLLM_NO_USAGE_STATS": "1",
    }
    command = [*interpreter.command, "-B", "-c", _PROGRAM, *wanted]
    try:
        ran = subprocess.run(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIME_LIMIT_S,
        )
    except subprocess.TimeoutExpired:
        check.faults.append(Finding(installation.path, f"didn't load in {TIME_LIMIT_S} s"))
        return
    except OSError as error:
        raise Unknowable(f"the interpreter can't run here: {error.strerror}") from None
    last_words = ran.stderr.strip().rpartition("\n")[2] or f"exit status {ran.returncode}"
    lines = [line.removeprefix(_MARK) for line in ran.stdout.split("\n") if line.startswith(_MARK)]
    if not lines:
        raise Unknowable(f"the interpreter can't run here: {last_words}")

    results = {name: result for line in lines for name, result in json.loads(line).items()}
    errors = set()  # One fault in a package's __init__ would otherwise be told for each module.
    for name, path in wanted.items():
        result = results.get(name, {"error": f"the interpreter died: {last_words}"})
        missing = result.get("missing")
        # A module that is missing from a package that is there is a fault.
        if missing and "." not in missing and not is_patchable(missing):
            check.unchecked.append(Finding(path, f"the root has no {missing}"))
        elif "error" not in result:
            is_ours = ":" in name or result["file"] == interpreter.sees(path)
            check.judge(is_ours, path, f"{name} is loaded from {result['file']} instead")
        elif result["error"] not in errors:
            errors.add(result["error"])
            check.faults.append(Finding(path, f"{name} doesn't load: {result['error']}"))
