import pytest

from patcher.serving.smoke import connections


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.delenv("PATCHER_API_KEY", raising=False)


@pytest.fixture
def _few_polls(monkeypatch):
    """For a server that never frees the slot, so that waiting longer would change nothing."""
    monkeypatch.setattr(connections, "POLLS", 2)
