"""Users' own overlays and targets, and the commands that list and start them."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from patcher import extensions, targets
from patcher.testing import BadInput, Tree
from tests.patching.test_diffs import MENDED, diff
from tests.support import patcher, patcher_json, refused, replace_in, snapshot, write

TARGET = """format = 1
vendor = "Acme"
overlays = ["Greeting"]
marks.files = ["acme_mark.py"]
marks.overrules = ["corex"]
protect.sealed = ["acme_*"]
"""


@pytest.fixture
def kit(toy, monkeypatch):
    """An extension with the toy's overlays, a diff, and a target that the toy has the mark of."""
    monkeypatch.setattr(targets, "_common_overlays", tuple)
    folder = toy.folder / "kit"
    shutil.copytree(toy.folder / "overlays", folder / "overlays")
    write(folder / "overlays/fix.patch", diff())
    write(folder / "targets/acme.toml", TARGET)
    write(toy.vllm / "acme_mark.py", "import os\n")
    return folder


def listed(*arguments):
    return {entry["name"]: entry for entry in patcher_json("overlays", *arguments)["overlays"]}


def test_a_users_target_is_detected_and_outlives_its_folder(toy, kit, monkeypatch):
    original = snapshot(toy.root)
    applied = patcher_json("apply", "--root", toy.root, "--extension", kit, "--with", "model")
    assert applied["target"] == "acme"
    assert [overlay["name"] for overlay in applied["overlays"]] == ["greeting", "model"]
    assert not os.environ[extensions.VARIABLE]
    assert str(kit) not in (toy.root / ".patcher/receipt.json").read_text()

    shutil.rmtree(kit)
    assert patcher_json("detect", "--root", toy.root)["target"] == "acme"
    assert "lists the overlay 'greeting'" in refused(toy.root, "apply", status=2)
    assert listed("--root", toy.root, "--target=generic")["greeting"]["source"] is None
    monkeypatch.setenv(extensions.VARIABLE, str(kit))
    assert patcher_json("verify", "--root", toy.root)["target"] == "acme"
    write(toy.vllm / "acme_new.py", "")
    assert "acme_new.py appeared after the patch" in refused(toy.root, "verify", status=1)
    (toy.vllm / "acme_new.py").unlink()
    toy.run("revert")
    assert snapshot(toy.root) == original


def test_a_users_target_guards_as_ours_do(toy, kit, monkeypatch):
    monkeypatch.setenv(extensions.VARIABLE, f"{kit}{os.pathsep}{kit}/../kit")
    sealed = toy.overlay("sealed", "{'acme_mark.py': [AddImport('import re')]}")
    assert "sealed file" in refused(toy.root, "apply", sealed)


def test_overruling_a_vendor_does_not_unseal_its_kernels(toy, kit):
    toy.add_kernels()
    edits = "{'model_executor/models/corex_gdn.py': [AddImport('import re')]}"
    flags = toy.overlay("bold", edits), "--extension", kit
    assert "sealed file" in refused(toy.root, "apply", *flags)


def test_files_that_a_new_target_no_longer_protects_have_not_changed(toy, kit):
    for target, more in (("corex", []), ("acme", ["--extension", kit])):
        assert patcher_json("apply", "--root", toy.root, *more)["target"] == target


def test_a_receipt_that_needs_nothing_new_keeps_format_1(toy, kit):
    toy.run("apply", "--extension", kit, "--target=generic", "--with=greeting")
    assert json.loads((toy.root / ".patcher/receipt.json").read_text())["format"] == 1


def test_an_installed_package_is_found_without_being_imported(toy, kit, monkeypatch, request):
    write(kit / "__init__.py", "raise SystemExit")
    write(toy.folder / "acme_kit-1.dist-info/METADATA", "Name: acme-kit\nVersion: 1\n")
    points = toy.folder / "acme_kit-1.dist-info/entry_points.txt"
    write(points, "[patcher.extensions]\nacme = kit\n")
    monkeypatch.syspath_prepend(toy.folder)
    request.addfinalizer(extensions._installed.cache_clear)
    extensions._installed.cache_clear()
    assert listed("--root", toy.root)["fix"]["source"] == "package acme-kit"
    toy.run("apply", "--with=fix", "--without=greeting")
    assert (toy.vllm / "server.py").read_bytes() == MENDED

    replace_in(points, "= kit", "= gone")
    extensions._installed.cache_clear()
    assert "package acme-kit names 'gone'" in refused(toy.root, "apply", status=2)
    toy.run("verify")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("overlays/Chat_API/overlay.py", "Two overlays are named chat-api"),
        ("overlays/greeting.diff", "Two overlays are named greeting"),
        ("targets/CoreX.toml", "Two targets are named corex"),
    ],
)
def test_a_name_is_never_taken_over(toy, kit, name, message):
    path = write(kit / name, "")
    error = refused(toy.root, "apply", "--extension", kit, status=2)
    assert message in error
    assert str(path) in error


@pytest.mark.parametrize(("below", "message"), [("typo", "not a folder"), ("overlays", "nothing")])
def test_a_wrong_folder_is_named(toy, kit, below, message):
    assert message in refused(toy.root, "apply", "--extension", kit / below, status=2)


@pytest.mark.parametrize(
    ("edits", "more", "message"),
    [
        ("[AddImport('import re')]", "", "a list of edits for each file"),
        ("{'server.py': AddImport('import re')}", "", "a list of edits for each file"),
        ("{'server.py': ['import re']}", "", "a list of edits for each file"),
        ("lambda tree: None", "", "a list of edits for each file"),
        ("{'server.py': [Replace(\"'vendor'\", 5)]}", "", "malformed edit"),
        ("{'server.py': [Replace(\"'vendor'\", '(')]}", "", "malformed edit"),
        ("{'server.py': [Insert('x = ', after='import os')]}", "", "malformed edit"),
        ("{'server.py': [AddDecorator('a b', to='serve')]}", "", "malformed edit"),
        ("Diff('fix.patch')", "", "Path(__file__).parent"),
        ("print('Hello') or exit(0)", "", "overlay.py:2: SystemExit"),
        ("{'server.py': [Append(['x = 1'])]}", "", "overlay.py:2: TypeError: malformed edit: code"),
        ("{'registry.py': [AddEntry('MODELS', 'a', '1', leads_to='a.B')]}", "", "module:Class"),
        ("[]", "guarded=['server.py']", "a list of edits for each file"),
        ("lambda tree: print('Hello') or exit(0)", "", "mine raised SystemExit"),
        ("{}", "requires=lambda tree: 'greeting'", "requires: expected a list of names"),
        ("{}", "payload=lambda tree: None", "payload: expected a list of names"),
        ("{}", "requires='greeting'", "requires: expected a list of names"),
    ],
)
def test_a_beginners_mistake_is_explained(toy, edits, more, message):
    flag = toy.overlay("mine", edits, more=more)
    error = patcher_json("apply", "--root", toy.root, flag, status=2)["error"]
    assert message in error["message"] + error["hint"]


def test_a_remark_that_is_no_text_never_reaches_the_receipt(toy):
    toy.overlay("base", more="remark=lambda tree: True")
    flags = toy.overlay("mine", more="requires=['base']"), f"--extension={toy.folder}"
    assert "remark: expected text" in refused(toy.root, "apply", *flags, status=2)


def test_an_overlay_may_define_a_dataclass(toy):
    path = toy.folder / "overlays/greeting/overlay.py"
    write(path, f"{path.read_text()}import dataclasses\n@dataclasses.dataclass\nclass A: x: 'int'")
    toy.run("apply", toy.greeting)
    assert "greet()" in (toy.vllm / "server.py").read_text()


def test_a_payload_loses_its_litter_and_nothing_else(toy):
    payload = toy.folder / "overlays/greeting/payload"
    for name in ("._a.py", ".DS_Store", ".a.py.swp", "a.pyc", ".settings"):
        write(payload / name, b"\0")
    toy.run("apply", toy.greeting)
    assert sorted(os.listdir(toy.vllm / "_overlays/greeting")) == [".settings", "__init__.py"]
    (payload / "shared").symlink_to("../../model")
    assert "a link to a folder" in refused(toy.root, "apply", toy.greeting, status=2)


def test_suites_and_plans_are_found_by_name(kit):
    for name in ("verify/smoke/mine.toml", "verify/sweep/mine.toml"):
        path = write(kit / name, "not TOML")
        words = ["smoke", "--url=http://127.0.0.1:9", "--suite"] if "smoke" in name else ["sweep"]
        assert f"{path}: not TOML" in patcher(*words, "mine", "--extension", kit, status=2).stderr


def test_the_list_tells_each_overlays_source_and_state(toy, kit):
    write(kit / "overlays/broken/overlay.py", "OVERLAY = (")
    replace_in(toy.vllm / "registry.py", "MODELS", "_MODELS")
    before = snapshot(toy.root)
    arguments = ("--root", toy.root, "--extension", kit, "--with", "model")
    found = listed(*arguments)
    states = {
        name: (e["states"][0]["state"], e["states"][0]["if_asked"]) for name, e in found.items()
    }
    assert states["greeting"] == ("would apply", None)
    assert states["model"] == ("mismatch", None)
    assert states["fix"] == ("not selected", "would apply")
    assert states["broken"] == ("invalid", None)
    assert (found["fix"]["source"], found["chat-api"]["source"]) == (str(kit), "built in")
    assert "sought: `MODELS = ...`" in patcher("overlays", *arguments).stdout
    assert snapshot(toy.root) == before


def test_without_a_tree_there_is_just_the_list(tmp_path, monkeypatch):
    monkeypatch.setattr("patcher.cli.overlays._has_own_vllm", bool)
    entry = listed()["qwen3-tool-parser"]
    assert (bool(entry["summary"]), entry["states"]) == (True, [])
    assert "No vLLM" in refused(tmp_path, "overlays")


def run_pytest(folder, **variables):
    words = [sys.executable, "-m", "pytest", "-q"]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **variables}
    return subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True).stdout


def test_new_overlays_pass_their_tests_as_generated(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "started"
    write(tmp_path / "f.diff", diff())
    patcher("overlays", "new", "Request-Log", "--in", folder)
    patcher("overlays", "new", "fix", "--in", folder, "--diff", "f.diff")
    assert "4 passed" in run_pytest(folder, VLLM_ROOT=str(toy.root))


@pytest.mark.parametrize("name", ["chat-api", "mine", "../up", "9lives", "class", ""])
def test_a_new_overlay_needs_a_free_and_usable_name(tmp_path, name):
    write(tmp_path / "overlays/mine/notes.txt", "Keep me")
    before = snapshot(tmp_path)
    patcher("overlays", "new", name, "--in", tmp_path, status=2)
    assert snapshot(tmp_path) == before


def test_a_test_tree_shows_failures_and_spoils_nothing(tmp_path):
    tree = Tree(tmp_path, {"one.py": "1 / 0"})
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        tree.run("import vllm.one")
    with pytest.raises(BadInput, match="not empty"):
        Tree(tmp_path, {})
