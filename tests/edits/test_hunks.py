import difflib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from patcher.edits import Mismatch
from patcher.edits.hunks import apply_hunks
from patcher.edits.unified import read_diff
from tests.support import write


def text(letters):
    return "".join(f"{letter}\n" for letter in letters)


@pytest.fixture(scope="module")
def patched(tmp_path_factory):
    """Makes the diff from `old` to `new`, and applies it to `found`. A letter is a line."""
    path = tmp_path_factory.mktemp("hunks") / "fix.patch"

    def apply(old, new, found, context=1):
        sides = (text(side).splitlines(keepends=True) for side in (old, new))
        write(path, "".join(difflib.unified_diff(*sides, "a/x", "b/x", n=context)))
        [entry] = read_diff(path)
        return apply_hunks(text(found).encode(), entry.diff.hunks)[0].decode().replace("\n", "")

    return apply


@pytest.mark.parametrize(
    ("old", "new", "found", "expected"),
    [
        ("abc", "aXc", "zzabczz", "zzaXczz"),
        ("abc", "aXc", "zzaXczz", "zzaXczz"),
        ("abc", "ac", "zabc", "zac"),
        ("abc", "ac", "zac", "zac"),
        ("abc", "abcX", "zabc", "zabcX"),
        ("abc", "abcX", "abcX", "abcX"),
        ("abc", "Xabc", "Xabc", "Xabc"),
        ("abcdefgh", "aXcdefYh", "zaXcdefgh", "zaXcdefYh"),
        # Of twins, the one at the hunk's own line, or as far from it as the last hunk moved.
        ("abcabc", "abcaXc", "abcabc", "abcaXc"),
        ("pqrsabcabc", "pYrsabcaXc", "zzzpqrsabcabc", "zzzpYrsabcaXc"),
        ("abcabc", "abcaXc", "abcaXc", "abcaXc"),
        # One more of a run of equal lines is not present just because the run is long.
        ("abb", "abbb", "abb", "abbb"),
        ("abb", "abbb", "abbb", "abbb"),
    ],
)
def test_a_hunk_is_made_once_at_its_place(patched, old, new, found, expected):
    assert patched(old, new, found) == expected


@pytest.mark.parametrize(
    ("old", "new", "found", "message"),
    [
        ("abc", "aXc", "abd", r"line 3: 'd\\n', where the hunk has 'c\\n'"),
        ("abc", "aXc", "ab", "the end of the file"),
        ("abc", "aXc", "xyz", "none of its lines"),
        ("abc", "aXc", "zabcabc", "2 such places, at lines 2, 5"),
        ("abc", "aXc", "zaXcabc", "2 such places"),
        ("abc", "abcX", "abcd", "not at the file's edge"),
        ("abc", "Xabc", "zabc", "not at the file's edge"),
    ],
)
def test_nothing_is_guessed(patched, old, new, found, message):
    with pytest.raises(Mismatch, match=message):
        patched(old, new, found)


@settings(max_examples=300)
@given(*[st.text("abc", min_size=1, max_size=24)] * 2, st.integers(1, 3))
def test_a_diff_turns_its_own_old_file_into_its_new_one(patched, old, new, context):
    if old != new:
        assert patched(old, new, old, context) == new
