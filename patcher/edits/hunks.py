"""Apply a diff's hunks to one file. A hunk may move, but each of its lines must match exactly."""

import codecs
import difflib
import io
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from patcher.edits.base import Mismatch
from patcher.syntax.source import plain_lines

_MOST_LINES_SHOWN = 24


@dataclass(frozen=True)
class Hunk:
    origin: str  # The diff's name, and the line of this hunk's header.
    start: int  # The index of its first line, once the hunks before it are in place.
    lines: tuple[str, ...]  # Each after its sign: " ", "-" or "+".

    @cached_property
    def before(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]

    @cached_property
    def after(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "-"]

    def __str__(self) -> str:
        shown = [line.rstrip("\n") for line in self.lines[:_MOST_LINES_SHOWN]]
        shown += ["..."] * (len(self.lines) > _MOST_LINES_SHOWN)
        return f"the hunk at {self.origin}\n" + textwrap.indent("\n".join(shown), " " * 8)


@dataclass(frozen=True)
class FileDiff:
    """One file's part of a diff. It stands among that file's edits, and is made before them."""

    hunks: tuple[Hunk, ...]
    new_mode: int | None = None  # Set if the file may be absent, and is then made.


class Placed(NamedTuple):
    """Where a hunk lies in a text, as indices of lines."""

    hunk: Hunk
    lines: range
    added: tuple[int, ...]


class _Match(NamedTuple):
    lines: range
    is_present: bool


def apply_hunks(source: bytes, hunks: Sequence[Hunk]) -> tuple[bytes, list[Placed]]:
    """The source with each hunk in place, as some may be already. Raises Mismatch."""
    mark = codecs.BOM_UTF8 if source.startswith(codecs.BOM_UTF8) else b""
    exact, plain = io.BytesIO(source[len(mark) :]).readlines(), plain_lines(source)
    newline = b"\r\n" if exact and exact[0].endswith(b"\r\n") else b"\n"
    placed, floor, offset = [], 0, 0
    for hunk in hunks:
        lines, is_present = _locate(hunk, plain, floor, hunk.start + offset)
        if not is_present:
            span = slice(lines.start, lines.stop)
            exact[span], plain[span] = list(_rewritten(hunk, exact[span], newline)), hunk.after
        kept = [line for line in hunk.lines if line[0] != "-"]
        added = tuple(lines.start + n for n, line in enumerate(kept) if line[0] == "+")
        placed.append(Placed(hunk, range(lines.start, lines.start + len(kept)), added))
        floor, offset = lines.start + 1, lines.start - hunk.start
    return mark + b"".join(exact), placed


def follow(placed: Placed, moves: dict[int, int]) -> Placed:
    """The hunk's place after later changes, without those of its lines that they took away."""
    lines, added = ([moves[n] for n in some if n in moves] for some in (placed.lines, placed.added))
    return Placed(placed.hunk, range(lines[0], lines[-1] + 1) if lines else range(0), tuple(added))


def moved_lines(before: bytes, after: bytes) -> dict[int, int]:
    """The new index of each line that a change has kept."""
    matcher = difflib.SequenceMatcher(None, plain_lines(before), plain_lines(after), autojunk=False)
    return {a + n: b + n for a, b, size in matcher.get_matching_blocks() for n in range(size)}


def _rewritten(hunk: Hunk, old: list[bytes], newline: bytes) -> Iterator[bytes]:
    remaining = iter(old)
    for line in hunk.lines:
        if line[0] == "+":
            yield line[1:].encode().replace(b"\n", newline)
        elif line[0] == " ":
            yield next(remaining)
        else:
            next(remaining)


def _locate(hunk: Hunk, lines: list[str], floor: int, expected: int) -> _Match:
    # Both forms compete, or a hunk that is present could be made again on a twin of its place.
    old, new = (_places(hunk, form, lines, floor) for form in (hunk.before, hunk.after))
    # Among equal lines, one form can lie within the other. The hunk's own line then decides.
    if any(one.start == expected for one in (*old, *new)):
        old, new = ([one for one in some if one.start == expected] for some in (old, new))
    found = [_Match(one, True) for one in new if not any(_holds(o, one) and o != one for o in old)]
    found += [_Match(one, False) for one in old if not any(_holds(o, one) for o in new)]
    if not found:
        raise Mismatch(hunk, _nearest(hunk, lines, expected))
    if len(found) > 1:
        starts = ", ".join(map(str, sorted(one.lines.start + 1 for one in found)[:10]))
        problem = f"{len(found)} such places, at lines {starts}, and none at line {expected + 1}"
        raise Mismatch(hunk, f"{problem}; make the diff with more context, as by -U10")
    return found[0]


def _places(hunk: Hunk, form: list[str], lines: list[str], floor: int) -> list[range]:
    """A hunk without context at one end was made at that end of its file, and belongs there."""
    last = len(lines) - len(form)
    return [
        range(start, start + len(form))
        for start in range(floor, last + 1)
        if (start == 0 or hunk.lines[0][0] == " ")
        and (start == last or hunk.lines[-1][0] == " ")
        and all(lines[start + n] == line for n, line in enumerate(form))
    ]


def _holds(outer: range, inner: range) -> bool:
    return outer.start <= inner.start and inner.stop <= outer.stop


def _nearest(hunk: Hunk, lines: list[str], expected: int) -> str:
    """The first difference, at the place that has the most lines in common with the hunk."""
    if not hunk.before:
        return "a file of that name, with other content"

    def likeness(start: int) -> tuple[int, int]:
        pairs = zip(hunk.before, lines[start : start + len(hunk.before)], strict=False)
        return sum(a.strip() == b.strip() != "" for a, b in pairs), -abs(start - expected)

    start = max(range(len(lines) or 1), key=likeness)
    if not likeness(start)[0]:
        return "none of its lines"
    for number, wanted in enumerate(hunk.before, start):
        if number == len(lines):
            return f"the end of the file, where the hunk has {wanted!r:.120}"
        if lines[number] != wanted:
            return f"line {number + 1}: {lines[number]!r:.120}, where the hunk has {wanted!r:.120}"
    return f"its lines at {start + 1}, but out of turn, or not at the file's edge as in the diff"
