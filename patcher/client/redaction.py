"""Make text from outside fit for any report: no secrets, no control characters, not too long."""

import html
import json
import re
from collections.abc import Iterable
from urllib.parse import quote

HIDDEN = "[hidden]"
_PIECE = 8  # A secret may come back cut short, or spread over a stream's chunks.
_LONGEST = 1200
# vLLM logs its own arguments, and its key needn't be the one that we were given.
_LOGGED_KEY = re.compile(r"""(api[-_]key['"]?(?:[=:] ?\[?['"]|=)|--api-key +)[^\s'"]+""", re.I)


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._pieces = {
            spelling[start : start + _PIECE]
            for secret in filter(None, secrets)
            for spelling in _spellings(secret)
            for start in range(max(len(spelling) - _PIECE, 0) + 1)
        }

    def __call__(self, text: str) -> str:
        return _escape(self._hide(_LOGGED_KEY.sub(rf"\1{HIDDEN}", text)))

    def excerpt(self, text: str) -> str:
        """Secrets go first, since a cut through one would leave a part too short to know."""
        shown = self(text[: 50 * _LONGEST])
        return shown if len(shown) <= _LONGEST else f"{shown[:_LONGEST]} [...]"

    def _hide(self, text: str) -> str:
        spans = sorted(
            (found.start(), found.start() + len(piece))
            for piece in self._pieces
            if piece in text
            for found in re.finditer(f"(?={re.escape(piece)})", text)
        )
        parts: list[str] = []
        shown_from = 0
        for start, end in spans:
            if start > shown_from or not parts:
                parts += [text[shown_from:start], HIDDEN]
            shown_from = max(shown_from, end)
        return "".join(parts) + text[shown_from:]


def _spellings(secret: str) -> set[str]:
    in_json = json.dumps(secret)[1:-1]
    in_url = quote(secret, safe="", errors="replace")
    return {secret, in_json, in_json.replace("/", r"\/"), in_url, html.escape(secret)}


def _escape(text: str) -> str:
    """In JSON's way, so that a request stays valid. What is left suits terminals and XML."""
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
