"""What the last release made must work with this one. That release comes from git's history."""

import os
import shutil
import subprocess
import sys

import pytest

from patcher.patching.catalog import Catalog
from patcher.patching.overlay import Overlay
from tests.support import REPOSITORY, copy_root, patcher, snapshot

pytestmark = pytest.mark.slow
RELEASED = "175b9b4"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASED], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone's history lacks {RELEASED}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "x", "-C", folder], input=archive.stdout, check=True)
    return folder


def run_release(release, *arguments):
    command = [sys.executable, "-m", "patcher", *arguments]
    subprocess.run(command, cwd=release, env={**os.environ, "PYTHONPATH": str(release)}, check=True)


@pytest.mark.parametrize("kernels", [False, True])
def test_its_trees_verify_upgrade_and_revert(release, roots, tree, kernels, tmp_path):
    original, fresh = roots(tree, kernels=kernels), roots(tree, kernels=kernels, patched=True)
    root = copy_root(original, tmp_path / "root")
    run_release(release, "apply", "--root", root)
    assert snapshot(root) != snapshot(fresh)
    patcher("verify", "--root", root)

    reverted = copy_root(root, tmp_path / "reverted")
    patcher("revert", "--root", reverted)
    assert snapshot(reverted) == snapshot(original)

    patcher("apply", "--root", root)
    assert snapshot(root) == snapshot(fresh)
    patcher("revert", "--root", root)
    assert snapshot(root) == snapshot(original)


def test_its_overlays_load_as_a_users_flat_folders(release, tmp_path):
    # numerical-guards was not written against the public API alone.
    folders = {path.parent for path in release.glob("overlays/*/overlay.py")}
    folders.remove(release / "overlays/numerical_guards")
    assert len(folders) > 25
    catalog = Catalog()
    for folder in folders:
        name = catalog.identify(str(shutil.copytree(folder, tmp_path / f"my_{folder.name}")))
        assert isinstance(catalog[name], Overlay)
        assert [trap.name for trap in catalog.mended_by(name)] == list(catalog[name].mends)


def test_an_overlay_that_it_started_passes_its_own_tests(release, tmp_path):
    run_release(release, "overlays", "new", "greeting", "--in", tmp_path)
    tested = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert b"3 passed" in tested.stdout, tested.stdout.decode()
