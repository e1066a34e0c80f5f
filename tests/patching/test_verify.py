import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import VLLM, patcher_json, refused, replace_in, write


def checks(toy, *flags, status=0):
    report = patcher_json("verify", "--root", toy.root, *flags, status=status)
    return {check["name"]: check for check in report["checks"]}


def faults(toy, *flags):
    """The names of the files at fault, by check."""
    return {
        name: [Path(fault["file"]).name for fault in check["faults"]]
        for name, check in checks(toy, *flags, status=1).items()
        if check["faults"]
    }


def test_an_unpatched_tree_fails(toy):
    assert "not patched" in refused(toy.root, "verify", status=1)


def test_each_check_has_looked_at_something(toy):
    toy.apply()
    assert {check["status"] for check in checks(toy).values()} == {"passed"}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "server.py",
            "def serve(): return 'vendor'\n",
            {"hashes": ["server.py"], "edits": ["server.py"] * 2},
        ),
        ("server.py", "def (", {"hashes": ["server.py"], "syntax": ["server.py"]}),
        ("server.py", None, {"hashes": ["server.py"]}),
        (
            "_overlays/greeting/__init__.py",
            None,
            {"hashes": ["__init__.py"], "imports": ["server.py"]},
        ),
        ("llama.py", "class Renamed: pass\n", {"registry": ["registry.py"]}),
        ("llama.py", None, {"registry": ["registry.py"]}),
        ("_C.abi3.so", "other", {"protected": ["_C.abi3.so"]}),
        ("_custom_ops.py", "", {"protected": ["_custom_ops.py"]}),
        ("../ixformer/__init__.py", "", {"protected": ["__init__.py"]}),
        ("../../../libcorex_gdn.so", None, {"protected": ["libcorex_gdn.so"]}),
        ("model_executor/models/corex_gdn.py", "", {"protected": ["corex_gdn.py"]}),
        ("corex_moe.so", "new", {"protected": ["corex_moe.so"]}),
        ("version.py", '__version__ = "0.7.0"\n', {"installations": ["vllm"]}),
        ("../transformers/__init__.py", "", {"installations": ["transformers"]}),
    ],
)
def test_the_file_at_fault_is_named(toy, name, content, expected):
    toy.add_kernels()
    toy.apply()
    if content is None:
        (toy.vllm / name).unlink()
    else:
        write(toy.vllm / name, content)
    assert faults(toy) == expected


def test_an_import_is_followed_to_its_definition(toy):
    write(toy.vllm / "__init__.py", "from .middle import *\n")
    write(toy.vllm / "middle.py", "try:\n    from .llama import Llama as Model\nfinally: pass\n")
    toy.run("apply", toy.overlay("user", payload="from vllm import Model, server\n"))
    replace_in(toy.vllm / "llama.py", "Llama", "Alpaca")
    assert faults(toy) == {"imports": ["__init__.py"]}


def test_what_needs_a_missing_package_is_not_checked(toy):
    toy.run("apply", toy.overlay("user", payload="import absent_package\n"))
    report = checks(toy, "--python", sys.executable)
    assert report["imports"]["status"] == "not checked"
    assert report["loading"]["not_checked"][0]["problem"] == "the root has no absent_package"
    assert "except what is marked not checked" in toy.run("verify").stdout


def test_without_an_interpreter_loading_is_not_checked(toy):
    toy.apply()
    assert checks(toy, "--import")["loading"]["status"] == "not checked"


def test_an_interpreter_that_cannot_run_here_is_not_checked(toy):
    write(toy.root / "usr/local/bin/python3", b"\x7fELF for another processor").chmod(0o755)
    toy.apply()
    [item] = checks(toy, "--import")["loading"]["not_checked"]
    assert "can't run here" in item["problem"]


@pytest.mark.parametrize("payload", ["1 / 0\n", "import os; os.abort()\n", "raise SystemExit\n"])
def test_loading_finds_what_reading_cannot(toy, payload):
    toy.run("apply", toy.overlay("bad", payload=payload))
    assert faults(toy, "--python", sys.executable) == {"loading": ["__init__.py"]}


def test_loading_ignores_the_working_directory_and_writes_nothing(toy, monkeypatch):
    toy.apply()
    write(toy.folder / "vllm/__init__.py", "1 / 0")
    monkeypatch.chdir(toy.folder)
    refused(toy.root, "verify", "--python", sys.executable, status=0)
    assert checks(toy, "--python", sys.executable)["loading"]["passed"] == 5


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="a chroot needs root")
def test_loading_runs_the_images_own_interpreter_inside_the_root(toy):
    python = Path(sys.executable).resolve()
    library = Path(os.__file__).parent
    linked = subprocess.check_output(["ldd", python], text=True).split()
    for file in (python, *(Path(word) for word in linked if word.startswith("/"))):
        write(toy.root / file.relative_to("/"), file.read_bytes()).chmod(0o755)
    unwanted = shutil.ignore_patterns("*-packages", "test", "__pycache__", "config-*")
    shutil.copytree(library, toy.root / library.relative_to("/"), ignore=unwanted)
    (toy.root / "usr/local/bin").mkdir(exist_ok=True)
    if not (toy.root / "usr/local/bin/python3").exists():
        (toy.root / "usr/local/bin/python3").symlink_to(python)

    inside = toy.overlay("inside", payload=f"assert __file__.startswith('/{VLLM}')\n")
    toy.run("apply", toy.greeting, inside)
    loading = checks(toy, "--import")["loading"]
    assert (loading["passed"], loading["not_checked"]) == (4, [])


def test_verify_loads_no_libcst(toy):
    toy.apply()
    command = [sys.executable, "-X", "importtime", "-m", "patcher", "verify", "--root", toy.root]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "msgspec" in imports
    assert "libcst" not in imports
