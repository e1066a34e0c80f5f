"""What an earlier release stored must open in every later one."""

import json
from pathlib import Path

import pytest

from tests.support import snapshot, write


@pytest.mark.parametrize("sample", ["format_1.json", "format_2.json"])
def test_a_root_patched_in_an_earlier_release_verifies_and_reverts(toy, sample):
    """Each file holds what its format's first release changed in the toy root. Never make one anew.

    Format 2's has a diff and a user's own target.
    """
    original = snapshot(toy.root)
    for name, text in json.loads(Path(__file__).with_name(sample).read_text()).items():
        if text is None:
            (toy.root / name).unlink()
        else:
            write(toy.root / name, text)
    toy.run("verify")
    toy.run("revert")
    assert snapshot(toy.root) == original
