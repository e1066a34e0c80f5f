import msgspec
import pytest

from patcher.targets import all_targets
from tests.engine.toy import Toy


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A root of a few files, for which the corex target brings no overlay of its own."""
    bare = msgspec.structs.replace(all_targets()["corex"], overlays=())
    monkeypatch.setitem(all_targets(), "corex", bare)
    return Toy(tmp_path)
