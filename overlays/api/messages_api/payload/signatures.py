"""A thinking block's signature, which clients send back unread. It proves nothing here."""

from __future__ import annotations

import base64
import hashlib

_CARRIES = "text:"


def sign(thinking: str, *, is_shown: bool) -> str:
    """Thinking that the client isn't shown travels in the signature: the next prompt needs it."""
    if is_shown:
        return hashlib.sha256(thinking.encode()).hexdigest()
    return _CARRIES + base64.b64encode(thinking.encode()).decode()


def thinking_in(signature: str) -> str:
    """Nothing for any other signature, such as Anthropic's in a session that began there."""
    try:
        carried = signature.removeprefix(_CARRIES) if signature.startswith(_CARRIES) else ""
        return base64.b64decode(carried).decode()
    except ValueError:
        return ""
