import pytest

from tests.image.services import or_lacking, running_engine


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_a_missing_engine_is_a_skip_with_its_reason_except_in_ci(
    monkeypatch, tmp_path, ci, outcome
):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CI", ci)
    endings = (pytest.skip.Exception, pytest.fail.Exception)
    with pytest.raises(endings, match="dockerd is not") as caught, or_lacking(running_engine()):
        pass
    assert caught.type is outcome.Exception
