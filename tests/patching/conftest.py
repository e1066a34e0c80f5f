import msgspec
import pytest

from patcher.targets import all_targets
from tests.patching.toy import Toy


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A root of a few files, for which no target brings an overlay of its own."""
    for name, target in all_targets().items():
        monkeypatch.setitem(all_targets(), name, msgspec.structs.replace(target, overlays=()))
    return Toy(tmp_path)
