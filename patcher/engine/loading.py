"""`verify --import`: load the patched modules in the image's own interpreter."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from patcher.engine.detect import Image
from patcher.engine.receipt import Receipt
from patcher.engine.report import Check, Finding
from patcher.tree.filesystem import Directory
from patcher.tree.installation import Installation
from patcher.tree.modules import Unknowable

TIME_LIMIT_S = 600
_MARK = "patcher-loaded:"  # Importing vLLM prints to stdout too.

_PROGRAM = f"""
import importlib, json, os, sys, traceback
del sys.path[0]  # The working directory, where another vllm/ may lie.
print("{_MARK}", "{{}}", flush=True)
for wanted in sys.argv[1:]:
    name, _, attribute = wanted.partition(":")
    try:
        module = importlib.import_module(name)
        if attribute:
            getattr(module, attribute)
        result = dict(file=os.path.realpath(module.__file__))
    except BaseException as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        result = dict(error="%s: %s (%s:%d)" % (type(error).__name__, error, *place[:2]))
        if isinstance(error, ModuleNotFoundError):
            result["missing"] = error.name
    print("\\n{_MARK}", json.dumps({{wanted: result}}), flush=True)
"""


class _Interpreter(NamedTuple):
    command: list[str]
    sees: Callable[[str], str]  # A path in the root, as that interpreter names it.


def check_loading(root: Directory, image: Image, receipt: Receipt, python: Path | None) -> Check:
    """`python` is an interpreter outside the root, to use in place of the image's."""
    check = Check("loading", f"modules load in {python or image.interpreter or 'an interpreter'}")
    for installation in image.installations:
        records = [r for r in receipt.files if r.installation == installation.path and r.module]
        wanted = {record.module: record.path for record in records}
        wanted |= {e.leads_to: r.path for r in records for e in r.edits if e.leads_to}
        if not wanted:
            continue
        try:
            _load(check, _interpreter(root, image, python), image, installation, wanted)
        except Unknowable as reason:
            check.unchecked.append(Finding(installation.path, str(reason)))
    return check


def _interpreter(root: Directory, image: Image, python: Path | None) -> _Interpreter:
    if python:
        return _Interpreter([str(python.absolute())], root.host_path)
    if image.interpreter is None:
        raise Unknowable("the root has no interpreter; name another with --python")
    if root.path == Path("/"):
        return _Interpreter([image.interpreter], str)
    search = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])
    if os.geteuid() == 0 and (chroot := shutil.which("chroot", path=search)):
        return _Interpreter([chroot, str(root.path), image.interpreter], str)
    if unshare := shutil.which("unshare", path=search):
        command = [unshare, "--map-root-user", f"--root={root.path}", image.interpreter]
        return _Interpreter(command, str)
    raise Unknowable("entering the root needs chroot or unshare")


def _load(
    check: Check,
    interpreter: _Interpreter,
    image: Image,
    installation: Installation,
    wanted: dict[str, str],
) -> None:
    libraries = [*image.require_target().python.libraries, os.environ.get("LD_LIBRARY_PATH", "")]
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
    for name, path in wanted.items():
        result = results.get(name, {"error": f"the interpreter died: {last_words}"})
        if (missing := result.get("missing")) and _lacks(installation, missing):
            check.unchecked.append(Finding(path, f"the root has no {missing}"))
        elif "error" in result:
            check.faults.append(Finding(path, f"{name} doesn't load: {result['error']}"))
        else:
            is_ours = ":" in name or result["file"] == interpreter.sees(path)
            check.judge(is_ours, path, f"{name} is loaded from {result['file']} instead")


def _lacks(installation: Installation, module: str) -> bool:
    """Whether a whole package is absent. A module missing from one that is there is a fault."""
    if "." in module:
        return False
    try:
        installation.modules.path(module)
    except Unknowable:
        return True
    return False
