"""How a request is refused."""

from __future__ import annotations


class Unsupported(ValueError):
    """The request can't be enforced. The message is for the client."""


def refusal(keyword: str, pointer: str, why: str) -> Unsupported:
    return Unsupported(f"`{keyword}` at {pointer}: {why}")
