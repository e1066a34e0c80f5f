"""Read the TOML that users write, and explain what is wrong with it."""

import difflib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from patcher.errors import BadInput
from patcher.textfiles import read_text

_Shape = TypeVar("_Shape")
_MAX_DOTS = 200  # The parser's time grows with the square of a key's length.
_TOO_DOTTED = re.compile(rf"^[ \t\[]*(?:[\w-]+\.){{{_MAX_DOTS}}}", re.M)


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    if _TOO_DOTTED.search(text):
        raise BadInput(f"{path}: a key is nested deeper than the limit of {_MAX_DOTS}")
    try:
        document: dict[str, Any] = msgspec.toml.decode(text)
        require_json(document, f"{path}: ")
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not TOML: {error}") from None
    return document


def require_json(value: Any, place: str) -> None:
    """TOML has dates, inf and nan, which no request can hold."""
    if isinstance(value, dict):
        for key, item in value.items():
            require_json(item, f"{place}{key}.")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            require_json(item, f"{place.removesuffix('.')}[{index}].")
    else:
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise BadInput(
                f"{place.removesuffix('.')}: JSON has no value like {value}", "Put it in quotes."
            ) from None


def convert(
    document: dict[str, Any],
    shape: type[_Shape],
    path: Path,
    tables: Iterable[type[msgspec.Struct]],
    manual: str,
) -> _Shape:
    """A misspelt key is sought among those of `tables`. `manual` is the hint of last resort."""
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        message = str(error)
    problem, _, key = message.removesuffix("`").partition(" - at `$.")
    if not key:
        problem = message
    elif found := re.match(r"(\w+)\[(\d+)\]", key):
        table = document[found[1]][int(found[2])]
        key += f" (in {table['name']!r})" if isinstance(table, dict) and "name" in table else ""
    if unknown := re.search(r"unknown field `(.*)`", problem):
        keys = {field.encode_name for table in tables for field in msgspec.structs.fields(table)}
        close = difflib.get_close_matches(unknown[1].lower(), sorted(keys), 1)
        if close not in ([], [unknown[1]]):
            manual = f"Did you mean `{close[0]}`? {manual}"
    raise BadInput(": ".join(filter(None, (str(path), key, problem))), manual)
