import pytest

from tests.launch.miniature import Miniature


@pytest.fixture
def mini(tmp_path):
    return Miniature(tmp_path)
