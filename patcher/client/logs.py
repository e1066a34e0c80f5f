"""Read a server's log for the lines that its target knows, and for the cause of its end."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from patcher.targets import Log

_SHOWN, _WIDTH = 4, 280
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# A healthy start has "error" and "failed" in its warnings, and whole tracebacks too.
_HARMLESS = re.compile(r"\b(DEBUG|INFO|WARNING)\b|Warning: ")
_FATAL = re.compile(r"\b[A-Z]\w*(Error|Exception)(: |$)|: error: |Segmentation fault|^Killed")


@dataclass(frozen=True)
class LogFindings:
    seen: set[str]  # Which of the target's kernel lines the log has.
    bad: list[str]
    # The log's first errors, since later ones mostly echo them; or, with none, its last lines.
    cause: list[str]
    has_errors: bool


def read_log(path: Path, log: Log) -> LogFindings:
    wanted = [text for texts in log.kernels.values() for text in texts]
    seen: set[str] = set()
    bad: dict[str, str] = {}
    errors: dict[str, str] = {}
    end: list[str] = []
    for number, line in _lines(path):
        seen.update(text for text in wanted if text in line)
        for text in log.bad:
            if text in line:
                bad.setdefault(text, _quote(number, line, line.index(text)))
        found = _FATAL.search(line) if len(errors) < _SHOWN else None
        if found and not _HARMLESS.search(line, 0, found.start()):
            errors.setdefault(line[found.start() :], _quote(number, line, found.start()))
        end = [*end[1 - _SHOWN :], _quote(number, line, 0)]
    cause = list(errors.values()) or list(bad.values())
    return LogFindings(seen, list(bad.values()), cause or end, bool(cause))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The log's numbered lines. Unlike a user's file, a log may be huge and hold any bytes."""
    with path.open("rb") as stream:
        is_wide = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = io.TextIOWrapper(stream, "utf-16" if is_wide else "utf-8-sig", "replace", "\n")
        for number, line in enumerate(text, 1):
            if plain := _COLOUR.sub("", line).strip():
                yield number, plain


def _quote(number: int, line: str, position: int) -> str:
    """Quote a log line. A long one is cut between words, so that no secret is cut in two."""
    if len(line) > _WIDTH:
        start = line.rfind(" ", 0, max(position - 40, 0)) + 1
        end = line.find(" ", start + _WIDTH)
        line = line[start:] if end < 0 else f"{line[start:end]} [...]"
    return f"line {number}: {line}"
