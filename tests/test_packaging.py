import os
import shutil
import subprocess
import sys
import tarfile

import pytest
from uv import find_uv_bin

from patcher.downloads.mirrors import uv_environment
from tests.manual.pages import PAGES
from tests.manual.terminal import Terminal
from tests.support import REPOSITORY, snapshot


def run(*words, cwd):
    subprocess.run(list(map(str, words)), cwd=cwd, env=uv_environment(), check=True)


@pytest.fixture
def home(tmp_path):
    """A new virtual environment, with patcher's wheel installed."""
    uv, home = find_uv_bin(), tmp_path / "elsewhere"
    # The wheel is built from the source archive, so that must be whole too.
    run(uv, "build", "--quiet", "--out-dir", tmp_path / "dist", cwd=REPOSITORY)
    run(uv, "venv", "--quiet", "--python", sys.executable, home, cwd=tmp_path)
    [wheel] = (tmp_path / "dist").glob("*.whl")
    run(uv, "pip", "install", "--quiet", "--python", home, wheel, cwd=tmp_path)
    shutil.rmtree(tmp_path / "dist")
    return home


def test_a_wheel_installed_elsewhere_does_the_same_job(home, roots, tmp_path):
    [site] = home.glob("lib/*/site-packages")
    assert not (site / "overlays").exists()
    for name in ("chat_template.jinja", "environment.txt", "standin/sitecustomize.py"):
        assert (site / "patcher/rehearsal" / name).exists()
    for words in (["sandbox", "--kernels", "root"], ["apply", "--root", "root"]):
        run(home / "bin/patcher", *words, cwd=tmp_path)
    assert snapshot(tmp_path / "root") == snapshot(roots(kernels=True, patched=True))
    run(home / "bin/patcher", "image", "render", "corex", "context", "--unseen", cwd=tmp_path)
    with tarfile.open(tmp_path / "context/patcher.tar.gz") as tool:
        assert {"unpack.py", "patcher/data/overlays/api/chat_api/overlay.py"} <= set(
            tool.getnames()
        )


@pytest.mark.thorough
def test_the_tutorial_works_from_the_wheel(home, tmp_path):
    run(find_uv_bin(), "pip", "install", "--quiet", "--python", home, "pip", cwd=tmp_path)
    with Terminal(tmp_path, f"{home}/bin:{os.defpath}") as terminal:
        terminal.follow(PAGES["extending.md"].blocks)
