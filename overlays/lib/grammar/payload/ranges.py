"""Sets of bytes or characters, as sorted inclusive ranges."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

Ranges = tuple[tuple[int, int], ...]

LAST = 0x10FFFF


def of(characters: str) -> Ranges:
    return union((ord(character), ord(character)) for character in characters)


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


def invert(ranges: Ranges) -> Ranges:
    starts = [0, *(high + 1 for _, high in ranges)]
    ends = [*(low - 1 for low, _ in ranges), LAST]
    return tuple((start, end) for start, end in zip(starts, ends) if start <= end)


def subtract(ranges: Ranges, others: Ranges) -> Ranges:
    return invert(union([*invert(ranges), *others])) if others else ranges


def holds(ranges: Ranges, code: int) -> bool:
    return any(low <= code <= high for low, high in ranges)


def clip(ranges: Ranges, first: int, last: int) -> Ranges:
    return tuple((max(a, first), min(b, last)) for a, b in ranges if a <= last and b >= first)


def split(low: int, high: int, unit: int) -> Iterator[tuple[int, int, int, int]]:
    """Cover a range with at most three blocks: a range of quotients, and one of remainders.

    In tens, 17 to 42 is 1 with 7 to 9, 2 to 3 with 0 to 9, and 4 with 0 to 2.
    """
    if low > high:
        return
    (first, start), (last, end) = divmod(low, unit), divmod(high, unit)
    if first == last:
        yield first, first, start, end
        return
    if start > 0:
        yield first, first, start, unit - 1
        first += 1
    if end < unit - 1:
        yield last, last, 0, end
        last -= 1
    if first <= last:
        yield first, last, 0, unit - 1
