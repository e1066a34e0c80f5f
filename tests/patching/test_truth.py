"""The report says what a run has done, and a refusal advises only what works."""

import pytest

from patcher.errors import BadInput
from patcher.patching.catalog import select
from patcher.patching.history import History
from patcher.patching.patch import prepare
from patcher.targets import load_target
from patcher.tree.filesystem import Directory, File
from tests.support import patcher_json, refused, replace_in

MISFIT = """{"server.py": [Replace("'absent'", "1")]}"""
OF_A_PAYLOAD = """{"_overlays/greeting/__init__.py": [Replace("'ours'", "'mine'")]}"""


def states(report):
    return {overlay["name"]: overlay["state"] for overlay in report["overlays"]}


def test_an_overlay_that_a_run_takes_away_is_named(toy):
    toy.apply()
    assert "Removed from the earlier patch: greeting." in toy.run("apply", toy.model).stdout
    assert patcher_json("apply", toy.model, "--root", toy.root)["removed_overlays"] == []


def test_an_overlay_that_changes_nothing_is_not_applied(toy):
    entry = '"New": ("llama", "Llama"), "Llama":'
    replace_in(toy.vllm / "registry.py", '"Llama":', entry)
    report = patcher_json("apply", toy.model, toy.greeting, "--root", toy.root)
    assert states(report) == {"greeting": "applied", "model": "needless"}


def test_an_overlay_that_extends_another_is_skipped_without_it(toy):
    extra = toy.overlay("extra", payload="", more="extends=['host-ignored']")
    assert states(patcher_json("apply", extra, "--root", toy.root)) == {"extra": "skipped"}


def test_an_overlay_that_extends_another_applies_with_it(toy):
    extra = toy.overlay("extra", payload="", more="extends=['greeting']")
    report = patcher_json("apply", extra, toy.greeting, "--root", toy.root)
    assert states(report) == {"extra": "applied", "greeting": "applied"}


def test_a_changed_mode_is_put_right(toy):
    toy.apply()
    (toy.vllm / "server.py").chmod(0o600)
    toy.apply()
    assert (toy.vllm / "server.py").stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize("paths", [("/opt/a", "/opt/a/b"), ("/opt/a/b", "/opt/a")])
def test_a_recipes_file_cannot_also_be_a_folder(toy, paths):
    history, target = History(Directory(toy.root)), load_target("corex")
    extras = dict.fromkeys(paths, File(b""))
    with pytest.raises(BadInput, match="can't both be files"):
        prepare(history, history.vendor_system(target), select(target), force=False, extras=extras)


def test_a_file_in_the_way_of_a_payload_is_named(toy):
    (toy.vllm / "_overlays").touch()
    assert "/vllm/_overlays (greeting)" in refused(toy.root, "apply", toy.greeting)


def test_an_overlay_may_edit_the_payload_of_another(toy):
    mine = toy.overlay("mine", OF_A_PAYLOAD)
    assert "no overlay that is applied has it" in refused(toy.root, "apply", mine)
    toy.run("apply", toy.greeting, mine)
    assert "'mine'" in (toy.vllm / "_overlays/greeting/__init__.py").read_text()
    toy.run("verify")
    toy.run("revert")
    assert not (toy.vllm / "_overlays").exists()


def test_the_advice_leaves_out_what_depends_on_the_misfit_too(toy):
    broken = toy.overlay("broken", MISFIT)
    dependant = toy.overlay("dependant", payload="", more="requires=['broken']")
    message = refused(toy.root, "apply", toy.greeting, broken, dependant)
    assert "if you drop `--with broken --with dependant`" in message


def test_force_is_not_advised_where_the_plan_would_fail_anyway(toy):
    toy.apply()
    replace_in(toy.vllm / "server.py", "import os", "import sys")
    assert "--force" not in refused(toy.root, "apply", toy.overlay("broken", MISFIT))
    assert "--force" in refused(toy.root, "apply", toy.greeting)
