"""The sandbox, and how it and the environment reach their packages."""

import contextlib
import functools
import http.server
import os
import subprocess
import sys
import threading
import zipfile

import pytest

from patcher.downloads import mirrors
from patcher.downloads.cache import cached
from patcher.downloads.installing import install
from patcher.errors import Unavailable
from patcher.rehearsal.environment import rehearsal_python
from tests.support import VLLM, patcher, snapshot, write


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user with no settings and an empty cache."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_", "CONDA", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("PATCHER_CONDA_CHANNEL", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATCHER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path


@contextlib.contextmanager
def mirror(folder):
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *parts):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


@pytest.mark.parametrize("setting", ["variable", "file"])
def test_packages_come_from_pips_mirror(home, monkeypatch, setting):
    wheel = write(home / "index/mirrored/mirrored-1-py3-none-any.whl", "")
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("mirrored.py", "")
        archive.writestr("mirrored-1.dist-info/METADATA", "Name: mirrored\nVersion: 1\n")
        archive.writestr("mirrored-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        archive.writestr("mirrored-1.dist-info/RECORD", "")
    with mirror(home / "index") as (url, _):
        if setting == "variable":
            monkeypatch.setenv("PIP_INDEX_URL", url)
        else:
            write(home / ".config/pip/pip.conf", f"\ufeff[global]\r\nindex-url = {url}\r\n")
        pins = write(home / "pins.txt", "mirrored==1")
        install(pins, "--target", home / "site", "--python", sys.executable)
    assert (home / "site/mirrored.py").exists()


def test_a_mirror_that_lacks_the_wheels_leaves_no_sandbox(home, monkeypatch):
    with mirror(home) as (url, asked):
        monkeypatch.setenv("PIP_INDEX_URL", f"{url}/simple")
        assert "PIP_INDEX_URL" in patcher("sandbox", home / "root", status=4).stderr
    assert any(path.startswith("/simple/") for path in asked)
    assert not (home / "root").exists()


def test_conda_packages_come_from_condas_mirror(home):
    shown = []
    with mirror(home) as (url, asked):
        write(home / ".condarc", f"custom_channels:\n  conda-forge: {url}/cloud/\n")
        with pytest.raises(Unavailable, match="conda-forge"):
            rehearsal_python(shown.append)
    assert any(path.startswith("/cloud/conda-forge/noarch/") for path in asked)
    assert "1 of 2" in shown[-1]


@pytest.mark.parametrize(
    ("condarc", "expected"),
    [
        ("", "conda-forge"),
        ("channel_alias: http://mirror.test/", "http://mirror.test/conda-forge"),
        (
            "channels: [defaults, 'http://mirror.test/conda-forge/']",
            "http://mirror.test/conda-forge",
        ),
    ],
)
def test_other_ways_to_name_a_conda_mirror(home, condarc, expected):
    write(home / ".condarc", condarc)
    assert mirrors.conda_forge() == expected


def test_an_unfinished_build_is_not_taken_for_a_cached_one(home):
    def fail(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("thing", "recipe", fail)
    folder = cached("thing", "recipe", lambda folder: (folder / "whole").touch())
    assert cached("thing", "recipe", fail) == folder
    assert [path.name for path in folder.glob("[!.]*")] == ["whole"]


def test_once_cached_a_sandbox_is_made_offline_and_always_the_same(roots, tmp_path):
    expected = snapshot(roots(kernels=True))
    environment = {**os.environ, "UV_OFFLINE": "1", "https_proxy": "http://127.0.0.1:9"}
    words = [sys.executable, "-m", "patcher", "sandbox", "--kernels", tmp_path / "root"]
    subprocess.run(words, env=environment, check=True)
    assert snapshot(tmp_path / "root") == expected


def test_the_sandbox_is_laid_out_like_the_image_and_says_what_is_a_placeholder(roots):
    root = roots(kernels=True)
    assert (root / "usr/local/corex/lib/python3/dist-packages/vllm").samefile(root / VLLM)
    assert "import regex as re" in (root / VLLM / "entrypoints/openai/api_server.py").read_text()
    assert not (root / VLLM / "model_executor/models/registry.py").read_text().endswith("\n")
    assert list((root / VLLM).rglob("*.pyc"))
    placeholders = [*root.rglob("*.so"), *root.rglob("corex_*.py"), *root.rglob("qwen3_5.py")]
    assert len(placeholders) == 8
    assert all("A placeholder" in file.read_text() for file in placeholders)


def test_a_folder_that_holds_something_is_left_alone(tmp_path):
    write(tmp_path / "mine", "")
    assert "not an empty folder" in patcher("sandbox", tmp_path, status=2).stderr
