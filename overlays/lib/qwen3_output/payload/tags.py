"""Find tags in text that arrives in pieces."""

from __future__ import annotations

import re

MAX_NAME = 256

SPACE = r"\s*"
MAYBE_NEWLINE = r"\n?"
LINE_START = r"(?:(?<=\n)|\Z)"
NAME = rf"(?:[^<>\s][^<>\n]{{0,{MAX_NAME - 1}}}|\Z)"
_PATTERNS = (SPACE, MAYBE_NEWLINE, LINE_START, NAME)


class Tags:
    """Several tags, each a kind and its parts: literal text, or the patterns above.

    One search finds whichever comes first: a whole tag, or an end of the text that may yet
    become one. Each character of a tag may be met by the end of the text instead.
    """

    def __init__(self, *tags: tuple[str, tuple[str, ...]]) -> None:
        self._kinds = [kind for kind, _ in tags]
        choices = "|".join(_pattern(parts) for _, parts in tags)
        self._search = re.compile(rf"(?=[<\n])(?:{choices})").search

    def find(self, text: str, start: int) -> tuple[int, int, str | None]:
        """Where the first tag starts and ends, and its kind if it is whole."""
        match = self._search(text, start)
        if match is None:
            return len(text), len(text), None
        kind = self._kinds[match.lastindex - 1] if match.lastindex else None
        return match.start(), match.end(), kind


def _pattern(parts: tuple[str, ...]) -> str:
    steps = [
        part if part in _PATTERNS else "".join(rf"(?:{re.escape(c)}|\Z)" for c in part)
        for part in (*parts[:-1], parts[-1][:-1])
    ]
    # Only the last character is captured, and so tells a whole tag from a part of one.
    return "".join(steps) + rf"(?:({re.escape(parts[-1][-1])})|\Z)"
