"""Read the TOML that users write, and explain what is wrong with it."""

import difflib
import json
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from patcher.errors import BadInput
from patcher.textfiles import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_Shape = TypeVar("_Shape")
_MAX_DOTS = 200  # The parser's time grows with the square of a key's length.


def read_toml(path: Path) -> dict[str, Any]:
    document = parse_toml(read_text(path), path)
    try:
        require_json(document, f"{path}: ")
    except RecursionError:
        raise BadInput(f"{path}: not TOML: nested too deeply") from None
    return document


def parse_toml(
    text: str, path: Path, floats: Callable[[str], Any] = float, depth: int = _MAX_DOTS
) -> dict[str, Any]:
    if re.search(rf"^[ \t\[]*(?:[\w-]+\.){{{depth}}}", text, re.M):
        raise BadInput(f"{path}: a key is nested deeper than the limit of {depth}")
    try:
        return tomllib.loads(text, parse_float=floats)
    except (ValueError, RecursionError) as error:
        problem = "nested too deeply" if isinstance(error, RecursionError) else error
        raise BadInput(f"{path}: not TOML: {problem}", _toml_hint(text)) from None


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


def _toml_hint(text: str) -> str:
    if odd := re.search("[\u00a0\u200b\u2018\u201c\u3000\uff0c\uff1d\ufeff]", text):
        line = text.count("\n", 0, odd.start()) + 1
        return f"Line {line} has a {unicodedata.name(odd[0]).lower()}; retype it."
    if "```" in text:
        return "Remove Markdown's ``` lines."
    return "Put text, and a path that is used as a key, in quotes."
