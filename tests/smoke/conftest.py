import pytest

from patcher.smoke import connections


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.delenv("PATCHER_API_KEY", raising=False)


@pytest.fixture
def _few_polls(monkeypatch):
    """For a server that never frees the slot, so that waiting longer would change nothing."""
    monkeypatch.setattr(connections, "POLLS", 2)
