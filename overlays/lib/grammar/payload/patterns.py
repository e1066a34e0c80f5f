"""Translate a regular expression, by way of the standard library's parser.

JSON Schema means ECMAScript's dialect, but many clients validate with Python's. Where they differ
(`\\d`, `\\w`, `\\s`, `.` and `$`), only what both would match is admitted. Under a negation that
takes the `wide` reading: what either would match.
"""

from __future__ import annotations

import importlib
import re
import sys
import warnings
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from . import ranges
from .expressions import (
    ANY,
    ANYTHING,
    DEAD,
    EMPTY,
    Expr,
    both,
    either,
    negate,
    optional,
    pair,
    repeat,
    symbol,
    text,
)
from .ranges import LAST, Ranges

MAX_PATTERN = 4096  # Characters.

_parser = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")
_NAMED_GROUP = re.compile(r"(\\.|\[(?:\\.|[^\]\\])*\])|\(\?<\w+>", re.DOTALL)
_CLASSES = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}
_SOMETHING = pair(ANY, ANYTHING)


class BadPattern(Exception):
    pass


class _Rest(NamedTuple):
    """What must match from some point of a pattern on. Only `^` makes the two fields differ."""

    at_start: Expr
    later: Expr


@lru_cache(maxsize=256)
def search(pattern: str) -> Expr:
    """The strings in which the pattern finds a match."""
    if len(pattern) > MAX_PATTERN:
        raise BadPattern(f"it is longer than {MAX_PATTERN} characters")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Python spells a group's name otherwise, and names don't matter here.
            items = _parser.parse(_NAMED_GROUP.sub(lambda match: match[1] or "(", pattern))
        if items.state.flags & ~re.UNICODE:
            raise BadPattern("flags can't be enforced")
        rest = _before(items, _Rest(ANYTHING, ANYTHING), wide=False)
    except (re.error, OverflowError, ValueError) as error:
        raise BadPattern(f"it can't be parsed: {error}") from None
    except RecursionError:
        raise BadPattern("it is nested too deeply") from None
    return either(rest.at_start, pair(_SOMETHING, rest.later))


def _before(items: Any, rest: _Rest, wide: bool) -> _Rest:
    """Work from the end, since an assertion is a condition on all that follows it."""
    for op, value in reversed(items):
        kind = str(value if str(op) == "AT" else op)
        if kind in ("AT_BEGINNING", "AT_BEGINNING_STRING"):
            rest = _Rest(rest.at_start, DEAD)
        elif kind in ("AT_END", "AT_END_STRING"):
            end = optional(text("\n")) if wide else EMPTY
            rest = _Rest(*(both(side, end) for side in rest))
        elif kind in ("ASSERT", "ASSERT_NOT") and value[0] > 0:
            negative = kind == "ASSERT_NOT"
            ahead = _before(value[1], _Rest(ANYTHING, ANYTHING), wide != negative)
            rest = _Rest(*(both(a, negate(b) if negative else b) for a, b in zip(rest, ahead)))
        elif kind == "SUBPATTERN" and not any(value[1:3]):
            rest = _before(value[3], rest, wide)
        elif kind == "BRANCH":
            branches = [_before(branch, rest, wide) for branch in value[1]]
            rest = _Rest(*(either(*sides) for sides in zip(*branches)))
        else:
            body = _plain(op, value, wide)
            later = pair(body, rest.later)
            if body.can_end and rest.at_start is not rest.later:
                rest = _Rest(either(rest.at_start, pair(both(body, _SOMETHING), rest.later)), later)
            else:
                rest = _Rest(later, later)
    return rest


def _plain(op: Any, value: Any, wide: bool) -> Expr:
    """Translate one item of a pattern that holds no assertion."""
    kind = str(op)
    if kind == "LITERAL":
        return text(chr(value))
    if kind == "NOT_LITERAL":
        return symbol(ranges.invert(((value, value),)))
    if kind == "ANY":
        return symbol(ranges.invert(ranges.of("\n" if wide else "\n\r\u2028\u2029")))
    if kind == "IN":
        return symbol(_set(value, wide))
    if kind in ("MAX_REPEAT", "MIN_REPEAT"):
        least, most, body = value
        return repeat(_plain_run(body, wide), least, None if most is _parser.MAXREPEAT else most)
    if kind == "SUBPATTERN" and not any(value[1:3]):
        return _plain_run(value[3], wide)
    if kind == "BRANCH":
        return either(*(_plain_run(branch, wide) for branch in value[1]))
    raise BadPattern(
        "backreferences, lookbehind, word boundaries, flags, atomic groups, "
        "and anchors or lookahead under a quantifier can't be enforced"
    )


def _plain_run(items: Any, wide: bool) -> Expr:
    run = EMPTY
    for op, value in reversed(items):
        run = pair(_plain(op, value, wide), run)
    return run


def _set(members: Any, wide: bool) -> Ranges:
    if str(members[0][0]) == "NEGATE":
        return ranges.invert(_set(members[1:], not wide))
    found: list[tuple[int, int]] = []
    for op, value in members:
        if str(op) == "CATEGORY":
            name = str(value).rpartition("_")[2]
            is_inverse = "_NOT_" in str(value)
            found += ranges.invert(_class(name, not wide)) if is_inverse else _class(name, wide)
        else:
            found.append(value if str(op) == "RANGE" else (value, value))
    return ranges.union(found)


@cache
def _class(name: str, wide: bool) -> Ranges:
    codes = np.arange(LAST + 1 if wide else 0x80, dtype="<u4")
    characters = codes.tobytes().decode("utf-32-le", "surrogatepass")
    runs = re.finditer(_CLASSES[name] + "+", characters, 0 if wide else re.ASCII)
    ecmascript = ranges.of("\ufeff") if wide and name == "SPACE" else ()
    return ranges.union([*((run.start(), run.end() - 1) for run in runs), *ecmascript])
