"""`detect --against`."""

import json
import shutil

import pytest

from patcher.patching.catalog import Catalog
from tests.image import making
from tests.patching.roots import SITE, lay, plugin, vllm
from tests.support import VLLM, patcher, replace_in, snapshot, write

WHEN = """def edits(vllm):
    if not vllm.has("fault.py"):
        raise {}("no fault")
    return {{"server.py": [AddImport("import sys")]}}
"""


@pytest.fixture(autouse=True)
def only_the_tests_overlays(monkeypatch):
    """Judging each built-in overlay on these small trees would only take time."""
    every = Catalog.__iter__
    built_in = set(Catalog())
    monkeypatch.setattr(Catalog, "__iter__", lambda c: (n for n in every(c) if n not in built_in))


@pytest.fixture
def following(toy):
    return shutil.copytree(toy.root, toy.folder / "next", symlinks=True)


def conditional(toy, name, otherwise):
    flag = toy.overlay(name, "edits")
    declaration = toy.folder / "overlays" / name / "overlay.py"
    replace_in(declaration, "OVERLAY =", f"{WHEN.format(otherwise)}\nOVERLAY =")
    return flag


def drift(old, new, *flags, status=0):
    result = patcher("detect", "--root", old, "--against", new, "--json", *flags, status=status)
    return json.loads(result.stdout), result.stderr


def turns(report):
    return {found["name"]: found["change"] for found in report["drift"]["overlays"]}


def test_a_patched_tree_is_compared_by_its_originals(toy, following):
    edit = '{"_custom_ops.py": [AddImport("import sys")]}'
    declared = toy.overlay("declared", edit, more='guarded=["_custom_ops.py"]')
    toy.run("apply", toy.greeting, toy.model, declared)
    before = snapshot(toy.folder)
    report, shown = drift(toy.root, following, toy.greeting, declared)
    assert not any(report["drift"].values())
    assert (report["patched"], report["against"]["patched"]) == (True, False)
    assert report["not_compared"] == ["model"]
    assert "No drift" in shown
    assert snapshot(toy.folder) == before


def test_each_overlay_that_would_newly_mismatch_fails_the_check(toy, following):
    replace_in(following / VLLM / "server.py", "'vendor'", "'vendor 2'")
    (following / VLLM / "registry.py").unlink()
    report, shown = drift(toy.root, following, toy.greeting, toy.model, status=1)
    assert turns(report) == {"greeting": "mismatches", "model": "mismatches"}
    assert "sought: `'vendor'` in serve" in shown

    assert turns(drift(following, toy.root, toy.greeting)[0]) == {"greeting": "applies"}
    assert turns(drift(following, following, toy.model)[0]) == {"model": "still mismatches"}


@pytest.mark.parametrize(
    ("otherwise", "turn", "status"), [("Needless", "needless", 0), ("Skipped", "lost", 1)]
)
def test_an_overlay_that_would_no_longer_be_applied(toy, following, otherwise, turn, status):
    write(toy.vllm / "fault.py", "")
    report, shown = drift(toy.root, following, conditional(toy, "mend", otherwise), status=status)
    assert turns(report) == {"mend": turn}
    assert report["drift"]["overlays"][0]["before"] == "would apply"
    assert "no fault" in shown


def test_files_are_matched_by_name_wherever_the_vendor_moves_them(toy, following):
    toy.add_kernels()
    sdk = (following / "usr/local/corex-3.2.3").rename(following / "usr/local/corex-4.1.0")
    (following / "usr/local/corex").unlink()
    (following / "usr/local/corex").symlink_to("corex-4.1.0")
    site = sdk / "lib64/python3/dist-packages"
    write(sdk / "lib64/libcorex_gdn.so", "a newer kernel")
    write(site / "ixformer/moe.py", "")
    write(site / "vllm/_custom_ops.py", "import sys\n")
    write(site / "vllm/version.py", '__version__ = "0.6.4"\n')
    report, shown = drift(toy.root, following)
    assert [tuple(found.values()) for found in report["drift"]["files"]] == [
        ("ixformer/moe.py", "sealed", "added"),
        ("libcorex_gdn.so", "kernel", "changed"),
        ("vllm/_custom_ops.py", "guarded", "changed"),
        ("vllm/model_executor/models/corex_gdn.py", "kernel", "removed"),
    ]
    assert "vllm: 0.6.3 -> 0.6.4" in shown


def test_a_move_to_another_vendor(toy):
    other = lay(toy.folder / "other", vllm() | plugin("vllm_ascend"))
    for root in (toy.vllm, other / SITE / "vllm"):
        write(root / "worker/model_runner.py", "")  # Only corex guards it.
    write(other / SITE / "vllm/engine/arg_utils.py", 'add_argument("--speculative-config")\n')
    report, shown = drift(toy.root, other, toy.greeting)
    assert {found["name"].split("/")[0] for found in report["drift"]["files"]} == {
        "ixformer",
        "vllm_ascend",
    }
    assert "target: corex -> ascend" in shown
    assert "speculative_config: no -> yes" in shown
    assert f"{other}: The target is corex" in drift(toy.root, other, "--target=corex", status=3)[1]


def test_an_image_is_read_once_and_compared_like_a_folder(toy, tmp_path):
    editable = vllm("src") | plugin("vllm_ascend") | {"{}/vllm.pth": "/src\n"}
    root = lay(tmp_path / "plain", editable)
    members = {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}
    members[f"{SITE}/vllm_ascend/_ops.so"] = b"a newer kernel"
    layer = making.layer(*(making.file(name, data) for name, data in members.items()))
    image = making.layout(tmp_path / "image", layer)
    report, shown = drift(root, image, toy.greeting, "--no-cache")
    assert report["against"]["evidence"] == ["plugin vllm_ascend"]
    assert [found["name"] for found in report["drift"]["files"]] == ["vllm_ascend/_ops.so"]
    assert "rereading" not in shown


@pytest.mark.parametrize("other", ["./typo", "roots/typo", ""])
def test_a_mistyped_folder_is_not_sought_in_a_registry(toy, other):
    assert "is not a folder" in toy.run("detect", f"--against={other}", status=2).stderr


def test_overlays_are_only_for_a_comparison(toy):
    assert "go with --against" in toy.run("detect", toy.greeting, status=2).stderr


def test_traps_that_come_and_go(toy, following, monkeypatch):
    fields = "file='fault.py', effect='it hangs', detect=lambda *_: True, in_any_release=True"
    write(
        toy.folder / "overlays/hang/trap.py", f"from patcher.traps import *\nTRAP = Trap({fields})"
    )
    monkeypatch.setenv("PATCHER_EXTENSIONS", str(toy.folder))
    write(following / VLLM / "fault.py", "")
    assert "new trap     hang: it hangs" in drift(toy.root, following)[1]
    assert "not found there: hang" in drift(following, toy.root)[1]


def test_the_overlays_of_a_users_target(toy, following, monkeypatch):
    monkeypatch.setattr("patcher.targets._common_overlays", tuple)
    text = 'format = 1\nvendor = "Acme"\noverlays = ["greeting"]\n'
    write(toy.folder / "targets/acme.toml", text)
    replace_in(following / VLLM / "server.py", "'vendor'", "'vendor 2'")
    report, _ = drift(toy.root, following, "--extension", toy.folder, "--target=acme", status=1)
    assert turns(report)["greeting"] == "mismatches"
