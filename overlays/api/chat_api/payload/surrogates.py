"""A text that a client cut inside an emoji has half of a surrogate pair, which no codec takes."""

from __future__ import annotations

import re

_ANY_HALF = re.compile(rb"\\u[dD][89a-fA-F]")
# An escaped backslash and a whole pair are matched too, so that neither is taken for a half.
_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f][\da-f]{2}))", re.IGNORECASE)


def replace_lone_surrogates(json_text: bytes) -> bytes:
    """Each JSON escape of half a surrogate pair becomes U+FFFD."""
    if not _ANY_HALF.search(json_text):
        return json_text
    return _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], json_text)
