"""The sequences that are read, and the trace that is written. Both are JSON Lines."""

from __future__ import annotations

import codecs
import fcntl
import json
import os
from pathlib import Path
from typing import Any

_LONGEST_FILE = 1 << 30
_KEPT = ("id", "family", "split", "tokens", "gen_start")


class BadInput(Exception):
    pass


def read_sequences(path: Path, vocabulary: int, window: int) -> list[dict[str, Any]]:
    with open(path, "rb") as file:
        data = file.read(_LONGEST_FILE + 1)
    if len(data) > _LONGEST_FILE:
        raise BadInput(f"{path} is longer than the limit of 1 GiB. Split it.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    found: dict[Any, dict[str, Any]] = {}
    for number, line in enumerate(data.splitlines(), 1):
        if not line.removeprefix(codecs.BOM_UTF8).strip():
            continue
        try:
            sequence = _checked(json.loads(line), vocabulary, window)
            if found.setdefault(sequence["id"], sequence) is not sequence:
                raise ValueError(f"the id {sequence['id']!r} is on an earlier line too")
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path}, line {number}: {error}") from None
    if not found:
        raise BadInput(f"{path} holds no sequence")
    return list(found.values())


def _checked(fields: Any, vocabulary: int, window: int) -> dict[str, Any]:
    if not isinstance(fields, dict) or type(fields.get("id")) not in (str, int):
        raise ValueError("expected an object with an `id`, `tokens` and `gen_start`")
    tokens, start = fields.get("tokens"), fields.get("gen_start")
    if not isinstance(tokens, list) or not all(
        type(t) is int and 0 <= t < vocabulary for t in tokens
    ):
        raise ValueError(f"`tokens` must be a list of ids from 0 to {vocabulary - 1}")
    if len(tokens) > window + 1:  # The last token is only ever guessed.
        raise ValueError(f"it has {len(tokens)} tokens, but --max-model-len is {window}")
    if type(start) is not int or not 1 <= start <= len(tokens):
        raise ValueError(f"`gen_start` is {start!r}, but must be from 1 to {len(tokens)}")
    if not all(isinstance(fields.get(key, ""), str) for key in ("family", "split")):
        raise ValueError("`family` and `split` must be strings")
    return {key: fields[key] for key in _KEPT if key in fields}


class Trace:
    """The output file. Lines are written whole, so that a later run can go on after the last."""

    def __init__(self, path: Path, drafter: dict[str, Any]) -> None:
        self._path, self._drafter = path, drafter
        # Tokens are the users' own text.
        self._file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"Another replay is writing {path}") from None

    def lacking(self, sequences: list[dict[str, Any]]) -> list[dict[str, Any]]:
        left, whole = {sequence["id"]: sequence for sequence in sequences}, 0
        for number, line in enumerate(self._file, 1):
            if self._is_torn(line):
                break
            if not self._is_own(line, left):
                raise BadInput(
                    f"{self._path}, line {number} is not from a replay of these sequences with "
                    "this model and head. Name another file, or remove this one."
                )
            whole += len(line)
        self._file.seek(whole)
        self._file.truncate()
        os.fchmod(self._file.fileno(), 0o600)
        return list(left.values())

    def add(self, sequence: dict[str, Any], drafts: dict[int, list[int]]) -> None:
        self._file.write(self._line({**sequence, "drafts": drafts}) + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())

    def _line(self, fields: dict[str, Any]) -> bytes:
        return json.dumps({"drafter": self._drafter, **fields}, separators=(",", ":")).encode()

    def _is_torn(self, line: bytes) -> bool:
        opening = self._line({})[:-1]
        return not line.endswith(b"\n") and opening.startswith(line[: len(opening)])

    def _is_own(self, line: bytes, left: dict[Any, dict[str, Any]]) -> bool:
        """Whether this replay wrote the line. If so, its sequence is taken out of `left`."""
        try:
            found = json.loads(line)
            expected = {
                "drafter": self._drafter,
                **left.pop(found["id"]),
                "drafts": found["drafts"],
            }
        except (ValueError, LookupError, TypeError, RecursionError):
            return False
        return bool(found == expected)
