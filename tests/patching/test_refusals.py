"""Each refusal says why, and writes nothing."""

import json
import os
import shutil

import pytest

from patcher.patching.init import init
from tests.support import VLLM, patcher, patcher_json, refused, replace_in, snapshot, write


def test_no_vllm(toy):
    shutil.rmtree(toy.vllm)
    for command in ("detect", "apply"):
        assert "No vLLM was found" in refused(toy.root, command)


def test_no_root(tmp_path):
    assert "is not a folder" in patcher("apply", "--root", tmp_path / "typo", status=2).stderr


def test_an_unknown_vendor_is_generic_unless_named(tmp_path, toy):
    root = tmp_path / "plain"
    shutil.copytree(toy.vllm, root / "usr/lib/python3/dist-packages/vllm")
    assert patcher_json("apply", "--root", root, toy.greeting)["target"] == "generic"
    assert "none of its marks" in patcher("apply", "--root", root, "--target", "CoreX").stdout


def test_a_syntax_error_in_a_vendor_file(toy):
    replace_in(toy.vllm / "server.py", "serve():", "serve(:")
    assert "server.py: syntax error at line 4" in refused(
        toy.root, "apply", toy.model, toy.greeting
    )


def test_a_missing_anchor(toy):
    replace_in(toy.vllm / "server.py", "'vendor'", "'vendor 2'")
    message = refused(toy.root, "apply", toy.model, toy.greeting)
    assert f"/{VLLM}/server.py (greeting)" in message
    assert "sought: `'vendor'` in serve" in message
    assert "found:  line 5: 'vendor 2'" in message


def test_a_missing_file(toy):
    (toy.vllm / "server.py").unlink()
    assert "sought: this file" in refused(toy.root, "apply", toy.greeting)


@pytest.mark.parametrize("relative", [False, True])
@pytest.mark.parametrize("name", ["server.py", "_overlays", ".", "../.."])
def test_a_link_out_of_the_root(toy, name, relative):
    (toy.vllm / "_overlays").mkdir()
    link = (toy.vllm / name).resolve()
    outside = link.rename(toy.folder / "outside")
    link.symlink_to("../" * 30 + str(outside) if relative else outside)
    before = snapshot(toy.folder)
    assert "leads out of the root" in toy.run("apply", toy.greeting, status=3).stderr
    assert snapshot(toy.folder) == before


def test_a_link_that_loops(toy):
    (toy.vllm / "server.py").unlink()
    (toy.vllm / "server.py").symlink_to("server.py")
    assert "loop" in refused(toy.root, "apply", toy.greeting)


def test_a_link_in_place_of_our_folder(toy):
    (toy.root / ".patcher").symlink_to(toy.folder)
    assert "/.patcher should be" in refused(toy.root, "apply", toy.greeting)


@pytest.mark.parametrize(
    "name",
    [
        "_C.abi3.so",
        "model_executor/models/corex_gdn.py",
        "../ixformer/__init__.py",
        "../torch/__init__.py",
        "innocent.py",
    ],
)
def test_an_overlay_that_reaches_for_a_sealed_file(toy, name):
    toy.add_kernels()
    (toy.vllm / "innocent.py").symlink_to("../torch/__init__.py")
    flag = toy.overlay(
        "bad", f"{{{name!r}: [AddImport('import sys')]}}", more=f"guarded=[{name!r}]"
    )
    assert "reaches for a sealed file" in refused(toy.root, "apply", flag)


def test_a_payload_with_a_sealed_name(toy):
    write(toy.folder / "overlays/greeting/payload/corex_gdn.py", "")
    assert "reaches for a sealed file" in refused(toy.root, "apply", toy.greeting)


def test_an_overlay_that_leaves_its_package(toy):
    write(toy.root / "etc/settings.py", "import os\n")
    flag = toy.overlay("bad", "{'/etc/settings.py': [AddImport('import sys')]}")
    assert "reaches outside" in refused(toy.root, "apply", flag)


def test_a_guarded_file_takes_only_a_declared_edit(toy):
    edits = "{'_custom_ops.py': [AddImport('import sys')]}"
    assert "without declaring it" in refused(toy.root, "apply", toy.overlay("ops", edits))
    declared = toy.overlay("ops", edits, more="guarded=['_custom_ops.py']")
    assert "_custom_ops.py: a declared edit by ops" in toy.run("apply", declared).stdout
    toy.run("apply")
    assert (toy.vllm / "_custom_ops.py").read_text() == "import os\n"


def test_a_vendor_file_is_never_replaced(toy):
    write(toy.vllm / "_overlays/greeting/__init__.py", "theirs = 1\n")
    assert "a free place" in refused(toy.root, "apply", toy.greeting)


@pytest.mark.parametrize(
    ("payload", "problem"),
    [
        ("from vllm.server import absent\n", "has no absent"),
        ("def later():\n    import vllm.absent\n", "no module vllm.absent"),
        ("from .sibling import name\n", "no module vllm._overlays.bad.sibling"),
        ("try: pass\nexcept* OSError: pass\n", "syntax error"),
        ("x = f'{d['key']}'\n", "syntax error"),
        ("return 1\n", "syntax error"),
    ],
)
def test_code_that_would_not_work_in_this_tree(toy, payload, problem):
    assert problem in refused(toy.root, "apply", toy.overlay("bad", payload=payload))


@pytest.mark.parametrize(
    ("source", "problem"), [("", "has no Llama"), ("Llama = 1\n", "not a class")]
)
def test_a_registry_entry_that_would_lead_to_no_class(toy, source, problem):
    write(toy.vllm / "llama.py", source)
    assert problem in refused(toy.root, "apply", toy.model)


def drop_a_file(text):
    receipt = json.loads(text)
    receipt["files"].pop()
    return json.dumps(receipt)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:100],
        lambda text: "",
        lambda text: "[]",
        lambda text: "[" * 100_000,
        lambda text: text.replace("/usr/local/", "/../../"),
        drop_a_file,
    ],
)
def test_a_damaged_receipt(toy, damage):
    toy.apply()
    receipt = toy.root / ".patcher/receipt.json"
    receipt.write_text(damage(receipt.read_text()))
    assert "receipt is damaged" in refused(toy.root, "apply", toy.greeting)
    assert "receipt is damaged" in refused(toy.root, "revert", "--force")
    assert "receipt is damaged" in refused(toy.root, "verify", status=1)


@pytest.mark.parametrize("pattern", ["receipt.json", "server.py.orig"])
def test_a_lost_receipt_or_original(toy, pattern):
    toy.apply()
    next((toy.root / ".patcher").rglob(pattern)).unlink()
    assert f"{pattern} is missing" in refused(toy.root, "revert")
    assert f"{pattern} is missing" in refused(toy.root, "verify", status=1)


def test_a_changed_original_is_not_restored(toy):
    toy.apply()
    next((toy.root / ".patcher").rglob("server.py.orig")).write_text("import os\n")
    assert "server.py.orig has changed" in refused(toy.root, "revert")
    assert "server.py.orig has changed" in refused(toy.root, "verify", status=1)


def test_a_receipt_that_an_editor_saved_again_still_reads(toy):
    toy.apply()
    receipt = toy.root / ".patcher/receipt.json"
    text = json.dumps(json.loads(receipt.read_text()), indent=4, sort_keys=True)
    receipt.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert patcher_json("verify", "--root", toy.root)["ok"]


def test_a_receipt_from_a_later_release(toy):
    toy.apply()
    replace_in(toy.root / ".patcher/receipt.json", '"format": 1', '"format": 3')
    assert "has format 3" in refused(toy.root, "revert")


def test_a_second_apply_does_not_bless_a_changed_kernel(toy):
    kernel = toy.add_kernels()
    toy.apply()
    kernel.write_text("damaged")
    assert "libcorex_gdn.so" in refused(toy.root, "apply", toy.greeting)
    toy.run("apply", toy.greeting, "--force")


@pytest.mark.parametrize("command", ["apply", "revert", "verify"])
def test_a_second_run_at_the_same_time(toy, command):
    with init(toy.root, writing=True):
        assert "Another patcher run" in refused(toy.root, command, status=4)


def test_readers_share_the_root(toy):
    toy.apply()
    with init(toy.root, writing=False):
        toy.run("verify")
        assert "Another patcher run" in refused(toy.root, "revert", status=4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "corx"], "Choose from: ascend, corex"),
        (["--with", "qwen3-tool-parsr"], "Did you mean qwen3-tool-parser?"),
        (["--with", "v5-tokenizer", "--without", "V5_tokenizer"], "both --with and --without"),
        (["--with", "./nowhere"], "has no overlay.py"),
    ],
)
def test_bad_usage(toy, arguments, message):
    assert message in refused(toy.root, "apply", *arguments, status=2)


@pytest.mark.parametrize(
    ("edits", "more", "message"),
    [
        ("1 / 0", "", "overlay.py:2: ZeroDivisionError"),
        ("lambda tree: 1 / 0", "", "raised ZeroDivisionError"),
        ("{'server.py': [AddImport('x = 1')]}", "", "malformed edit"),
        ("{'server.py': [Replace('os(', 'x')]}", "", "malformed edit"),
        ("{}", "requires=['bad']", "require each other"),
        ("{}", "mends=['typo']", "no trap 'typo'"),
    ],
)
def test_a_broken_overlay(toy, edits, more, message):
    assert message in refused(toy.root, "apply", toy.overlay("bad", edits, more=more), status=2)


def test_with_json_an_error_is_json_too(toy):
    shutil.rmtree(toy.vllm)
    result = patcher_json("apply", "--root", toy.root, status=3)
    assert not result["ok"]
    assert "No vLLM" in result["error"]["message"]


def test_a_registry_entry_that_a_later_line_would_override(toy):
    replace_in(toy.vllm / "registry.py", "\n}", "\n}\nMODELS.update({'New': ('gone', 'Llama')})")
    assert "ends up with ('gone', 'Llama')" in refused(toy.root, "apply", toy.model)


def test_a_root_is_never_swapped_for_what_its_proc_link_names(toy):
    """As with /proc/PID/root, the link leads to one folder and names another."""
    gone = toy.root.with_name("gone")
    gone.mkdir()
    handle = os.open(gone, os.O_RDONLY)
    gone.rmdir()
    named = toy.root.rename(f"{gone} (deleted)")
    before = snapshot(named)
    result = patcher("apply", "--root", f"/proc/self/fd/{handle}", status=2)
    os.close(handle)
    assert "has no path of its own here" in result.stderr
    assert snapshot(named) == before
