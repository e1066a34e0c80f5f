"""How a request is refused, and the limit on the work that a client can ask for."""

from __future__ import annotations

MAX_UNITS = 400_000


class Unsupported(ValueError):
    """The request can't be enforced. The message is for the client."""


def refusal(keyword: str, pointer: str, why: str) -> Unsupported:
    return Unsupported(f"`{keyword}` at {pointer}: {why}")


class Budget:
    """Bounds the time that one request's schemas take to read. A unit is a few microseconds."""

    def __init__(self) -> None:
        self._left = MAX_UNITS
        self._paid: set[object] = set()

    def spend(self, units: int, keyword: str, pointer: str) -> None:
        self._left -= units
        if self._left < 0:
            raise refusal(keyword, pointer, "the schema is too complex; simplify or split it")

    def spend_once(self, item: object, units: int, keyword: str, pointer: str) -> None:
        if item not in self._paid:
            self._paid.add(item)
            self.spend(units, keyword, pointer)
