"""A user's recipe, target, overlay and diffs, through both builders."""

import shutil

import pytest

from tests.image import making
from tests.image.bases import runnable_layout
from tests.image.services import tool
from tests.image.small import SERVER, toml
from tests.patching.test_diffs import IMPORT, diff
from tests.patching.test_extensions import TARGET
from tests.support import VLLM, patcher, patcher_json, replace_in, snapshot, write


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


def build_for_acme(small, kit, image):
    """The receipt then carries the target, so neither --target nor the extension is needed."""
    more = 'log.kernels.anvil = ["Struck"]\ncontainer.model = "/weights"\n'
    write(kit / "targets/acme.toml", TARGET + more)
    patcher("image", "build", "mine", "--extension", kit, "--base", small.base, "--output", image)
    return image


def smoke_checks(image, *options):
    return patcher("smoke", "--image", image, "--only", "none-such", *options, status=2).stderr


def test_smoke_takes_the_target_that_an_image_was_built_for(small, kit):
    image = build_for_acme(small, kit, small.out)
    assert "log-errors, log-kernel-anvil." in smoke_checks(image)
    assert "log-kernel-gdn" in smoke_checks(image, "--target", "corex")
    assert "log-kernel-gdn" in smoke_checks(small.base)


@pytest.mark.thorough
def test_so_do_smoke_and_a_sweep_for_an_image_of_the_engine(small, kit, docker):
    tool("docker")
    image = build_for_acme(small, kit, "docker-daemon:acme:1")
    assert "log-errors, log-kernel-anvil." in smoke_checks(image)
    plan = write(small.folder / "plan.toml", 'format = 1\nvariant = [{ name = "plain" }]')
    sweep = ("sweep", plan, "--image", image, "--model", kit, "--dry-run")
    assert f"{kit}:/weights:ro" in patcher(*sweep).stdout
    assert f"{kit}:/model:ro" in patcher(*sweep, "--set", "server.target=corex").stdout
