import tempfile

import pytest


@pytest.fixture(autouse=True)
def _own_machine(tmp_path, monkeypatch):
    """Each test has a working folder, and locks, of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FAKE_JOURNAL", str(tmp_path / "journal"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in ("CUDA_VISIBLE_DEVICES", "PATCHER_API_KEY", "VLLM_API_KEY"):
        monkeypatch.delenv(name, raising=False)
