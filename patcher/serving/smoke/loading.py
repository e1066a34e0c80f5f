"""Read a suite, ours or a user's, and choose among its checks."""

import difflib
import fnmatch
import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from patcher.errors import BadInput
from patcher.resources import data_folder
from patcher.serving.smoke.suite import Check, Expect, ExpectedCall, Step, Suite, Tool
from patcher.textfiles import read_text

_MANUAL = "docs/smoke.md lists the keys."
_KEYS = sorted(
    {
        field.encode_name
        for table in (Suite, Tool, Check, Step, Expect, ExpectedCall)
        for field in msgspec.structs.fields(table)
    }
)


def shipped_suites() -> dict[str, Path]:
    return {path.stem: path for path in sorted((data_folder("verify") / "smoke").glob("*.toml"))}


def load_suite(name: str) -> Suite:
    return _load(_find(name, Path(), "--suite"), ())


def choose(names: Sequence[str], only: Sequence[str], skip: Sequence[str]) -> set[str]:
    """Each of `only` and `skip` holds names or shell patterns, perhaps between commas."""

    def matching(option: str, values: Sequence[str]) -> set[str]:
        found: set[str] = set()
        for pattern in (part.strip() for value in values for part in value.split(",")):
            matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
            if not matches:
                raise BadInput(
                    f"{option} {pattern!r} matches no check", f"The checks: {', '.join(names)}."
                )
            found.update(matches)
        return found

    return (matching("--only", only) or set(names)) - matching("--skip", skip)


def _find(name: str, folder: Path, place: str) -> Path:
    shipped = shipped_suites()
    if name.lower() in shipped:
        return shipped[name.lower()]
    if os.path.exists(folder / name):
        return folder / name
    raise BadInput(
        f"{place}: there is no suite {name!r}", f"Give a file, or one of: {', '.join(shipped)}."
    )


def _load(path: Path, extended_by: tuple[Path, ...]) -> Suite:
    if path.resolve() in extended_by:
        raise BadInput(f"{path}: `extends` leads back to this file")
    suite = _read(path)
    if suite.extends:
        found = _find(suite.extends, path.parent, f"{path}: `extends`")
        base = _load(found, (*extended_by, path.resolve()))
        suite = Suite(
            format=1,
            strict=base.strict or suite.strict,
            defaults=base.defaults | suite.defaults,
            hints=base.hints | suite.hints,
            tools=base.tools | suite.tools,
            checks=base.checks + suite.checks,
        )
    _check_names(suite, path)
    return suite


def _read(path: Path) -> Suite:
    try:
        document = msgspec.toml.decode(read_text(path))
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{path}: not TOML: {error}") from None
    _check_is_json(document, f"{path}: ")
    try:
        return msgspec.convert(document, Suite)
    except msgspec.ValidationError as error:
        raise _explain(str(error), document, path) from None


def _check_is_json(value: Any, place: str) -> None:
    """TOML has dates, inf and nan, which no request can hold."""
    if isinstance(value, dict):
        for key, item in value.items():
            _check_is_json(item, f"{place}{key}.")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _check_is_json(item, f"{place.removesuffix('.')}[{index}].")
    else:
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise BadInput(
                f"{place.removesuffix('.')}: JSON has no value like {value}", "Put it in quotes."
            ) from None


def _explain(message: str, document: Any, path: Path) -> BadInput:
    problem, _, key = message.removesuffix("`").partition(" - at `$.")
    if not key:
        problem = message
    elif found := re.match(r"check\[(\d+)\]", key):
        check = document["check"][int(found[1])]
        key += f" (in {check['name']!r})" if isinstance(check, dict) and "name" in check else ""
    hint = _MANUAL
    if unknown := re.search(r"unknown field `(.*)`", problem):
        close = difflib.get_close_matches(unknown[1].lower(), _KEYS, 1)
        hint = f"Did you mean `{close[0]}`? {hint}" if close not in ([], [unknown[1]]) else hint
    return BadInput(": ".join(filter(None, (str(path), key, problem))), hint)


def _check_names(suite: Suite, path: Path) -> None:
    if not suite.checks:
        raise BadInput(f"{path}: there is no [[check]]", _MANUAL)
    for name, count in Counter(check.name for check in suite.checks).items():
        if count > 1:
            raise BadInput(f"{path}: {count} checks have the `name` {name!r}")
        if name in ("start", "end") or name.startswith("log-"):
            raise BadInput(f"{path}: the `name` {name!r} is kept for patcher's own checks")
    for check in suite.checks:
        for tool in check.tools:
            if tool not in suite.tools:
                raise BadInput(f"{path}: `tools` of {check.name!r}: there is no [tool.{tool}]")
