import pytest

from tests.image.services import docker, engine, registry  # noqa: F401


def pytest_collection_modifyitems(items):
    for item in items:
        if {"engine", "registry"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
