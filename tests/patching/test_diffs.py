"""Diffs as the real tools make them, through the whole of apply, verify and revert."""

import json
import shutil
import subprocess

import pytest

from tests.support import TRANSFORMERS, VLLM, patcher_json, refused, replace_in, snapshot, write

HUNK = "@@ -3,3 +3,3 @@\n \n def serve():\n-    return 'vendor'\n+    return 'mended'\n"
MENDED = b"import os\n\n\ndef serve():\n    return 'mended'\n"
NEW_FILE = "@@ -0,0 +1 @@\n+import re\n"
IMPORT = "@@ -1 +1,2 @@\n import os\n+import re\n"


def diff(name="vllm/server.py", hunk=HUNK):
    return f"--- a/{name}\n+++ b/{name}\n{hunk}"


def flag(toy, content, name="fix.patch"):
    return f"--with={write(toy.folder / name, content)}"


def git(folder, *words):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
    return subprocess.check_output(["git", *who, *words], cwd=folder)


@pytest.fixture
def checkout(toy):
    folder = toy.folder / "checkout"
    shutil.copytree(toy.vllm, folder / "vllm")
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Vendor"]):
        git(folder, *words)
    return folder


@pytest.mark.parametrize("tool", ["diff", "git diff", "git format-patch"])
def test_a_tools_diff_is_applied_verified_without_it_and_reverted(toy, checkout, tool):
    write(toy.vllm / "notes.txt", "one\ntwo")
    write(checkout / "vllm/notes.txt", "one\ntwo")
    git(checkout, "add", "-A")
    git(checkout, "commit", "-q", "--amend", "--no-edit")
    changed = {
        "server.py": MENDED,
        "notes.txt": b"one\ntwo\nthree {\n",
        "registry.py": (toy.vllm / "registry.py").read_bytes().replace(b"Models", b"All"),
        "extra/é tool.py": b"from vllm.llama import Llama\n",
    }
    for name, content in changed.items():
        write(checkout / "vllm" / name, content)
        (checkout / "vllm/server.py").chmod(0o750)
        git(checkout, "add", "-A")
        git(checkout, "commit", "-qm", f"Change {name}\n\n- a list\n+ in the message")
    if tool == "diff":
        write(checkout / "vllm/__pycache__/server.cpython-310.pyc", b"\0other")
        words = ["diff", "-ruN", toy.vllm, checkout / "vllm"]
        made = subprocess.run(words, capture_output=True, check=False).stdout
    else:
        made = git(checkout, *tool.split()[1:], "HEAD~4", *["--stdout"] * (tool != "git diff"))

    original = snapshot(toy.root)
    toy.run("apply", flag(toy, made))
    assert {name: (toy.vllm / name).read_bytes() for name in changed} == changed
    assert "Nothing to change" in toy.run("apply", flag(toy, made)).stdout
    (toy.folder / "fix.patch").unlink()
    checks = {c["name"]: c["passed"] for c in patcher_json("verify", "--root", toy.root)["checks"]}
    assert (checks["edits"], checks["imports"]) == (5, 1)
    toy.run("revert")
    assert snapshot(toy.root) == original


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("vllm/server.py.orig", "vllm/server.py"),
        ("vllm/server.py\t2025-01-01 10:00:00", "/tmp/mine.py\t2025-01-02 10:00:00"),
        ("vllm/server.py   2025-01-01 10:00:00", "vllm/server.py   2025-01-02 10:00:00"),
        ("server.py.bak", "/opt/vllm/lib/python3.9/site-packages/vllm/server.py"),
        ("../vllm/vllm/server.py", "../mine/vllm/server.py"),
        ("a/server.py", "b/server.py"),
        ("vllm.orig/server.py", "vllm.new/server.py"),
        ("./server.py", "./server.py"),
        (r"C:\old\vllm\server.py", r"C:\new\vllm\server.py"),
    ],
)
def test_any_prefix(toy, old, new):
    toy.run("apply", flag(toy, f"--- {old}\n+++ {new}\n{HUNK}"))
    assert (toy.vllm / "server.py").read_bytes() == MENDED


def test_a_diff_made_in_a_folder_below_the_package_or_for_transformers(toy):
    deep = write(toy.vllm / "a/deep/one.py", "import os\n")
    theirs = write(toy.root / TRANSFORMERS / "one.py", "import os\n")
    other = flag(toy, diff("src/transformers/one.py", IMPORT), "other.diff")
    toy.run("apply", flag(toy, diff("one.py", IMPORT)), other)
    assert deep.read_text() == theirs.read_text() == "import os\nimport re\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("theirs", "ours"), [("\n", "\r\n"), ("\r\n", "\n"), ("\r\n", "\r\n")])
def test_the_file_keeps_its_line_ends_and_mark(toy, theirs, ours, encoding):
    file = write(toy.vllm / "one.py", f"\ufeffimport os{theirs}")
    toy.run("apply", flag(toy, diff("vllm/one.py", IMPORT).replace("\n", ours).encode(encoding)))
    assert file.read_bytes() == f"\ufeffimport os{theirs}import re{theirs}".encode()


def test_a_mismatch_shows_the_hunk_and_the_line_that_differs(toy):
    replace_in(toy.vllm / "server.py", "'vendor'", '"vendor"')
    message = refused(toy.root, "apply", flag(toy, diff()))
    assert "the hunk at fix.patch:3" in message
    assert "+    return 'mended'" in message
    assert """line 5: '    return "vendor"\\n'""" in message


def test_what_a_script_has_patched_already_is_left_as_it_is(toy):
    write(toy.vllm / "server.py", MENDED)
    assert patcher_json("apply", "--root", toy.root, flag(toy, diff()))["changed"] == []
    replace_in(toy.vllm / "server.py", "mended", "vendor")
    checks = patcher_json("verify", "--root", toy.root, status=1)["checks"]
    [fault] = next(check["faults"] for check in checks if check["name"] == "edits")
    assert "return 'mended'" in fault["problem"]


def test_diffs_and_structural_edits_share_a_file(toy):
    original = snapshot(toy.root)
    first = flag(toy, diff(), "0001-mend.patch")
    second = flag(toy, diff(hunk=HUNK.replace("mended", "again").replace("vendor", "mended")))
    edits = "{'server.py': [AddImport('import re'), AddDecorator('re.purge', to='serve')]}"
    toy.run("apply", second, toy.overlay("a", edits), first)
    result = "import os\nimport re\n\n\n@re.purge\ndef serve():\n    return 'again'\n"
    assert (toy.vllm / "server.py").read_text() == result
    assert json.loads((toy.root / ".patcher/receipt.json").read_text())["format"] == 2
    toy.run("revert")
    assert snapshot(toy.root) == original


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("""Replace("'mended'", "'other'")""", "another edit changes the lines that it adds"),
        ("Insert('x = 1', after='import os', line=1)", "goes by its line numbers"),
    ],
)
def test_an_edit_that_would_spoil_a_diff_is_a_mismatch(toy, edit, message):
    other = toy.overlay("other", f"{{'server.py': [{edit}]}}")
    assert message in refused(toy.root, "apply", flag(toy, diff()), other)


def test_an_overlay_declares_a_guarded_file_and_leaves_parts_out(toy):
    guarded = diff("vllm/_custom_ops.py", IMPORT)
    assert "guarded file without declaring" in refused(toy.root, "apply", flag(toy, guarded))
    path = write(toy.folder / "pull.diff", guarded + diff("tests/test_ops.py"))
    message = refused(toy.root, "apply", f"--with={path}", status=2)
    assert "b/tests/test_ops.py is outside the vllm package" in message

    table = "{'_custom_ops.py': [AddImport('import sys')]}"
    edits = f"combined(Diff({str(path)!r}, leave_out=['tests/*']), {table})"
    toy.run("apply", toy.overlay("pull", edits, more="guarded=['_custom_ops.py']"))
    assert (toy.vllm / "_custom_ops.py").read_text() == "import os\nimport re\nimport sys\n"


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [
        (diff("vllm/corex_new.py", NEW_FILE), 3, "sealed file"),
        (diff(f"{VLLM}/../torch/__init__.py", IMPORT), 3, "sealed file"),
        (diff("lib/site-packages/ixformer/__init__.py", IMPORT), 3, "sealed file"),
        (diff("vllm/../../new.py", NEW_FILE), 3, "reaches outside"),
        (f"--- /dev/null\n+++ /etc/new.py\n{NEW_FILE}", 2, "outside the vllm package"),
        (diff("tests/new.py", NEW_FILE), 2, "outside the vllm package"),
        (diff() + diff("tests/vllm/new.py", NEW_FILE), 2, "outside the vllm package"),
        (diff("vllm/vllm/server.py") + diff("vllm/setup.py", NEW_FILE), 2, "setup.py is outside"),
        (diff("vllm/_C/__init__.py", NEW_FILE), 3, "would hide"),
        (diff("vllm/_custom_ops/__init__.py", NEW_FILE), 3, "would hide"),
        (f"\x1b[1m{diff()}", 2, "colours"),
        (diff("vllm/absent.py"), 3, "sought: this file"),
        (diff("vllm/server.py", NEW_FILE), 3, "with other content"),
        (diff("vllm/server.py/new.py", NEW_FILE), 3, "a free place"),
        (diff(hunk=HUNK.replace("'mended'", "(")), 3, "syntax error"),
        (diff(hunk=HUNK.replace("return 'mended'", "from .llama import Gone")), 3, "llama.Gone"),
        (diff(hunk="@@ -4,0 +5 @@\n+    pass\n"), 2, "fix.patch:3: the hunk has no context"),
        (diff() + "+    more()\n", 2, "more lines than its header says"),
        (diff()[:-22], 2, "shorter than expected"),
        (diff() + "@@ def serve @@\n", 2, "fix.patch:8: expected a hunk's header"),
        (diff() + "Only in vllm: new.py\n", 2, "named without its content"),
        ("5c5\n< old\n---\n> new\n", 2, "expected a unified diff"),
        ("", 2, "expected a unified diff"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_refusals(toy, content, status, message):
    assert message in refused(toy.root, "apply", flag(toy, content), status=status)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("rm llama.py", "deletes"),
        ("mv llama.py alpaca.py", "renames"),
        ("chmod +x llama.py", "changes its mode"),
        ("ln -s llama.py alpaca.py", "a link"),
        (r"printf '\0' > table.bin", "binary"),
    ],
)
def test_what_no_overlay_does_is_refused_by_name(toy, checkout, command, message):
    subprocess.run(command, shell=True, cwd=checkout / "vllm", check=True)
    git(checkout, "add", "-A")
    made = git(checkout, "diff", "--cached", "--binary", "-M")
    assert message in refused(toy.root, "apply", flag(toy, made), status=2)


@pytest.mark.parametrize(
    "content",
    [
        diff().replace("\n", "\r"),
        f"Subject: Mend\n\nOnly in eager mode.\n---\n{diff()}",
        f"{diff()}Binary files a/vllm/llama.pyc and b/vllm/llama.pyc differ\n",
        diff() + diff("vllm/server.py.orig", NEW_FILE) + "Only in b/vllm: .DS_Store\n",
        f"--- vllm/server.py.orig\n+++ vllm/server.py\n{HUNK}",
    ],
    ids=["CR", "message", "bytecode", "leftovers", "against a backup"],
)
def test_what_surrounds_the_hunks_is_passed_over(toy, content):
    names = set(toy.vllm.iterdir())
    toy.run("apply", flag(toy, content))
    assert (toy.vllm / "server.py").read_bytes() == MENDED
    assert set(toy.vllm.iterdir()) == names


def test_vllms_own_transformers_folder_is_not_that_package(toy):
    name = "model_executor/models/transformers/base.py"
    path = write(toy.vllm / name, "import os\n")
    toy.run("apply", flag(toy, diff(name, IMPORT)))
    assert path.read_text() == "import os\nimport re\n"


def test_a_new_file_with_a_guarded_name_is_guarded_from_then_on(toy):
    write(toy.vllm / "model_executor/models/__init__.py", "")
    original = snapshot(toy.root)
    model = flag(toy, diff("vllm/model_executor/models/qwen3_5.py", NEW_FILE))
    for words in (["apply", model], ["apply", model], ["verify"], ["apply", toy.greeting]):
        toy.run(*words)
    toy.run("revert")
    assert snapshot(toy.root) == original
