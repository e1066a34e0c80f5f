"""A set of strings, explored in full, so that each prefix is known to have an ending."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from . import ranges
from .derivatives import Derivatives
from .expressions import DEAD, EMPTY, Expr, both, either, lazy, pair, repeat, symbol
from .ranges import LAST, Ranges
from .refusals import Budget, refusal

MAX_WORK = 200_000  # For one automaton, in a budget's units.

Encoding = Callable[[Ranges], Expr]  # The bytes that stand for any one of these characters.

_UNICODE = repeat(symbol(((0, 0xD7FF), (0xE000, LAST))))


class _TooComplex(Exception):
    pass


class _Automaton:
    """The deterministic automaton of an expression. State 0 is the start."""

    def __init__(self, expr: Expr) -> None:
        derivatives = Derivatives()
        states = [both(expr, _UNICODE)]
        numbers = {states[0]: 0}
        self.edges: list[dict[int, Ranges]] = []
        for state in states:
            edges: dict[int, Ranges] = {}
            for low, high, rest in derivatives.moves(state):
                if rest not in numbers:
                    numbers[rest] = len(states)
                    states.append(rest)
                edges[numbers[rest]] = (*edges.get(numbers[rest], ()), (low, high))
            self.edges.append(edges)
            if derivatives.work > MAX_WORK:
                raise _TooComplex
        self.work = derivatives.work
        self.distances = self._distances([n for n, state in enumerate(states) if state.can_end])

    def _distances(self, ends: list[int]) -> list[float]:
        sources: list[list[int]] = [[] for _ in self.edges]
        for source, edges in enumerate(self.edges):
            for target in edges:
                sources[target].append(source)
        distances = dict.fromkeys(ends, 0)
        queue = deque(ends)
        while queue:
            target = queue.popleft()
            for source in sources[target]:
                if source not in distances:
                    distances[source] = distances[target] + 1
                    queue.append(source)
        return [distances.get(state, math.inf) for state in range(len(self.edges))]


_automaton = lru_cache(maxsize=256)(_Automaton)


class _Position(NamedTuple):
    """A point in a string: the automaton's state, and the limits on what is still to come."""

    state: int
    least: int
    most: int | None
    excluded: frozenset[str]


class Language:
    """The strings of an expression over characters that have `least` to `most` of them.

    Lengths and strings to leave out are tracked beside the automaton, so they add no states to it.
    """

    def __init__(self, expr: Expr, least: int = 0, most: int | None = None) -> None:
        self.expr, self.least, self.most = expr, least, most
        self.automaton = _automaton(expr)
        edges = self.automaton.edges
        self.work = least * (8 + len(edges) + sum(map(len, edges))) // 2
        if self.work > MAX_WORK:
            raise _TooComplex
        # By n, then by state: the length of the shortest ending that has at least n characters.
        self._shortest = [self.automaton.distances]
        for _ in range(least):
            length = self._shortest[-1].__getitem__
            self._shortest.append([1 + min(map(length, e), default=math.inf) for e in edges])

    @property
    def is_empty(self) -> bool:
        return not self._has_ending(0, self.least, self.most)

    def __contains__(self, string: str) -> bool:
        state: int | None = 0
        for code in map(ord, string):
            edges = {} if state is None else self.automaton.edges[state]
            state = next((n for n in edges if ranges.holds(edges[n], code)), None)
        fits = self.least <= len(string) and (self.most is None or len(string) <= self.most)
        return fits and state is not None and self._has_ending(state, 0, 0)

    def encoded(self, encoding: Encoding, without: Iterable[str] = ()) -> Expr:
        return self._rest(encoding, _Position(0, self.least, self.most, frozenset(without)))

    def _rest(self, encoding: Encoding, place: _Position) -> Expr:
        if not self._leads_to_an_end(place):
            return DEAD
        return lazy(self._step, encoding, place, can_end=self._is_an_end(place))

    def _step(self, encoding: Encoding, place: _Position) -> Expr:
        options = [
            pair(encoding(characters), self._rest(encoding, following))
            for characters, following in self._moves(place)
        ]
        return either(EMPTY if self._is_an_end(place) else DEAD, *options)

    def _moves(self, place: _Position) -> Iterator[tuple[Ranges, _Position]]:
        left = max(place.least - 1, 0), None if place.most is None else place.most - 1
        heads = "".join({ending[:1] for ending in place.excluded})
        for target, characters in self.automaton.edges[place.state].items():
            if others := ranges.subtract(characters, ranges.of(heads)):
                yield others, _Position(target, *left, frozenset())
            for head in heads:
                if ranges.holds(characters, ord(head)):
                    excluded = frozenset(e[1:] for e in place.excluded if e.startswith(head))
                    yield ranges.of(head), _Position(target, *left, excluded)

    def _is_an_end(self, place: _Position) -> bool:
        return self._has_ending(place.state, place.least, 0) and "" not in place.excluded

    def _leads_to_an_end(self, start: _Position) -> bool:
        places = [start]
        for place in places:
            if self._has_ending(place.state, place.least, place.most):
                if not place.excluded or self._is_an_end(place):
                    return True
                places += [following for _, following in self._moves(place)]
        return False

    def _has_ending(self, state: int, least: int, most: int | None) -> bool:
        length = self._shortest[least][state]
        return length < math.inf if most is None else length <= most


language = lru_cache(maxsize=256)(Language)


def build_language(
    expr: Expr, least: int, most: int | None, budget: Budget, keyword: str, pointer: str
) -> Language:
    """Build a language that a client asked for, and charge its budget: it may be of any size."""
    try:
        found = language(expr, least, most)
    except _TooComplex:
        budget.spend(MAX_WORK, keyword, pointer)  # A relaxed schema goes on to its next pattern.
        raise refusal(keyword, pointer, "it needs too large an automaton") from None
    budget.spend_once(expr, found.automaton.work, keyword, pointer)
    budget.spend_once((expr, least, most), found.work, keyword, pointer)
    return found
