"""The report says what a run has done, and a refusal advises only what works."""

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
