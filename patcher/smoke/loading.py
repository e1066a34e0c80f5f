"""Read a suite, ours or a user's, and choose among its checks."""

import fnmatch
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from patcher import extensions
from patcher.errors import BadInput
from patcher.smoke.suite import Check, Expect, ExpectedCall, Step, Suite, Tool
from patcher.tomlfiles import convert, read_toml

_MANUAL = "docs/smoke.md lists the keys."
_TABLES = (Suite, Tool, Check, Step, Expect, ExpectedCall)


def load_suite(name: str) -> Suite:
    return _load(_find(name, Path(), "--suite"), ())


def choose(names: Sequence[str], only: Sequence[str], skip: Sequence[str]) -> set[str]:
    """The checks to run. `only` and `skip` hold names or shell patterns, between commas."""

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
    shipped = extensions.paths(extensions.SUITES)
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
    suite = convert(read_toml(path), Suite, path, _TABLES, _MANUAL)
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
