"""The steps of the proof table. The tests take them for a few releases, the matrix for all."""

import tempfile
from pathlib import Path

from patcher.rehearsal.stage import set_stage
from tests.support import patcher, patcher_json, refused, snapshot, write

OUR_PARSERS = ("--with", "qwen3-tool-parser", "--with", "qwen3-reasoning-parser")


def round_trip(root, *options):
    """Apply, verify, apply again and revert. Returns the first report."""
    before = snapshot(root)
    report = patcher_json("apply", "--root", root, *options)
    patched = snapshot(root)
    assert (patched != before) == bool(report["changed"]), "the report and the tree disagree"
    patcher("verify", "--root", root)
    again = patcher_json("apply", "--root", root, *options)
    assert (again["changed"], snapshot(root)) == ([], patched), "a second apply changed the tree"
    if report["changed"]:
        patcher("revert", "--root", root)
    assert snapshot(root) == before, "revert left a difference"
    return report


def refuse(root):
    message = refused(root, "apply", status=3)
    assert "too old" in message, message


def import_patched(root):
    """`verify --import`, in a rehearsal's interpreter. Returns how many modules loaded."""
    with tempfile.TemporaryDirectory() as folder:
        stage = set_stage(Path(folder), root, "cpu", [])
        site = stage.folder / "site"
        for found in filter(None, (stage.vllm, stage.transformers)):
            # verify asks where each module came from, and a copy won't do.
            for copy in list((site / found.package).rglob("*.py")):
                copy.unlink()
                copy.symlink_to(root / found.path[1:] / copy.relative_to(site / found.package))
        command = f'PATCHER_STAGE="{folder}" PYTHONPATH="{site}" exec "{stage.python(print)}" "$@"'
        python = write(stage.folder / "python", f"#!/bin/sh\n{command}\n")
        python.chmod(0o755)
        with stage.lifeline():
            loading = patcher_json("verify", "--root", root, "--python", python)["checks"][-1]
    assert (loading["name"], loading["status"], loading["not_checked"]) == ("loading", "passed", [])
    return loading["passed"]
