import msgspec
import pytest

from patcher.image.registry import retrying, trust
from patcher.targets import all_targets
from tests.image.services import docker, engine, registry  # noqa: F401
from tests.image.small import Small


def pytest_collection_modifyitems(items):
    for item in items:
        if {"engine", "registry"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    """No test meets this machine's logins, mirrors or known layers, or waits to try again."""
    monkeypatch.setenv("PATCHER_IMAGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)
    monkeypatch.setattr(retrying, "PAUSES_S", (0.01,) * len(retrying.PAUSES_S))
    monkeypatch.setattr(trust, "SYSTEM_HOME", tmp_path / "etc/docker")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def small(tmp_path, monkeypatch):
    """A base of a few files, for which the corex target brings no overlay of its own."""
    bare = msgspec.structs.replace(all_targets()["corex"], overlays=())
    monkeypatch.setitem(all_targets(), "corex", bare)
    return Small(tmp_path)
