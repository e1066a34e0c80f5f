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
        """Redact the text, then shorten it. Cutting first could leave part of a secret."""
        shown = self(text[: 50 * _LONGEST])
        return shown if len(shown) <= _LONGEST else f"{shown[:_LONGEST]} [...]"

    def _hide(self, text: str) -> str:
        mask = bytearray(len(text))  # 1 for each character of a secret.
        for piece in (piece for piece in self._pieces if piece in text):
            for found in re.finditer(f"(?={re.escape(piece)})", text):
                mask[found.start() : found.start() + len(piece)] = b"\1" * len(piece)
        runs = (run.span() for run in re.finditer(b"\0+|\1+", mask))
        return "".join(HIDDEN if mask[start] else text[start:end] for start, end in runs)


def _spellings(secret: str) -> set[str]:
    in_json = json.dumps(secret)[1:-1]
    in_url = quote(secret, safe="", errors="replace")
    return {secret, in_json, in_json.replace("/", r"\/"), in_url, html.escape(secret)}


def _escape(text: str) -> str:
    """Escape control characters as JSON does, so that a quoted request stays valid."""
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text)
