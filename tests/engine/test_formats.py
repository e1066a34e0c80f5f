"""What an earlier release stored must open in every later one."""

import json
from pathlib import Path

from tests.support import snapshot, write


def test_a_root_patched_in_format_1_verifies_and_reverts(toy):
    """The file holds what release 0.1.0 changed in the toy root. Never make it anew."""
    original = snapshot(toy.root)
    for name, text in json.loads(Path(__file__).with_name("format_1.json").read_text()).items():
        if text is None:
            (toy.root / name).unlink()
        else:
            write(toy.root / name, text)
    toy.run("verify")
    toy.run("revert")
    assert snapshot(toy.root) == original
