"""A user's recipe, target, overlay and diffs, through both builders."""

import shutil

import pytest

from tests.engine.test_diffs import IMPORT, diff
from tests.engine.test_extensions import TARGET
from tests.image import making
from tests.image.bases import runnable_layout
from tests.image.small import SERVER, toml
from tests.support import VLLM, patcher_json, replace_in, snapshot, write


@pytest.fixture
def kit(small):
    folder = small.folder / "kit"
    shutil.copytree(small.folder / "overlays", folder / "overlays")
    write(small.vllm / "acme_mark.py", "")
    write(small.vllm / "notes.txt", "import os\n")
    write(folder / "targets/acme.toml", TARGET)
    write(folder / "overlays/notes.diff", diff("vllm/notes.txt", IMPORT))
    write(folder / "images/mine/more.patch", diff("vllm/more.py", "@@ -0,0 +1 @@\n+x = 1\n"))
    overlays = ["notes", "more.patch", "../../overlays/model"]
    recipe = toml(target="acme", overlays=overlays, without=small.stock, command=SERVER)
    write(folder / "images/mine/recipe.toml", recipe)
    return folder


def build(small, kit, base, name, builder="layer"):
    """The built image's files."""
    output = f"oci:{small.folder}/out:{name}"
    options = ["--extension", kit, "--base", base, "--builder", builder, "--output", output]
    report = patcher_json("image", "build", "mine", *options)
    assert report["labels"]["vllm-patcher.overlays"] == "greeting,model,more,notes"
    assert patcher_json("verify", "--image", output)["target"] == "acme"
    return making.unpack(output, small.folder / name)


def test_both_builders_give_the_same_files(small, kit, engine, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine)
    base = runnable_layout(small.folder / "runnable", small.root)
    ours, dockers = (build(small, kit, base, name, name) for name in ("layer", "docker"))
    assert (dockers / VLLM / "more.py").read_text() == "x = 1\n"
    for folder in (VLLM, ".patcher"):
        assert snapshot(ours / folder) == snapshot(dockers / folder)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("overlays/notes.diff", "+import re", "+import sys"),
        ("images/mine/more.patch", "x = 1", "x = 2"),
        ("overlays/greeting/payload/__init__.py", "ours", "mine"),
        ("targets/acme.toml", "Acme", "Apex"),
    ],
)
def test_a_changed_file_is_planned_anew(small, kit, name, old, new):
    first = build(small, kit, small.base, "first")
    replace_in(kit / name, old, new)
    second = build(small, kit, small.base, "second")
    assert snapshot(first / ".patcher") != snapshot(second / ".patcher")
