"""A trace: JSON Lines, with one sequence and its drafts on each line."""

import codecs
import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Annotated

import msgspec

from patcher.errors import BadInput

MAX_LINE_BYTES = 256 * 1024 * 1024
DEFAULT_SPLIT = "dev"
_BLOCK = 1 << 20

Natural = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class Record(msgspec.Struct, kw_only=True):
    """`msgspec.json.encode(record)` is a line of a trace."""

    id: str | int
    family: str = ""
    split: str = DEFAULT_SPLIT
    tokens: list[Natural]
    gen_start: Natural  # The index of the first token that the model wrote.
    drafts: dict[Natural, list[Natural]]  # At P, guesses of the tokens from P + 2 on.


class _Keys(msgspec.Struct):
    drafts: msgspec.Raw


_RECORD, _KEYS = msgspec.json.Decoder(Record), msgspec.json.Decoder(_Keys)


@dataclass(frozen=True)
class Flaw:
    line: int
    kind: str  # "format", "duplicate", "length", "gap" or "stray".
    problem: str
    is_fatal: bool = True  # False: the rounds can be scored all the same.


class Trace:
    """A trace's file, read once and a line at a time. `-` is standard input."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._hash = hashlib.sha256()

    @property
    def sha256(self) -> str:
        """The hash of the bytes read so far."""
        return self._hash.hexdigest()

    def __iter__(self) -> Iterator[tuple[int, Record | Flaw]]:
        try:
            with open(sys.stdin.fileno() if str(self.path) == "-" else self.path, "rb") as stream:
                for number, line in enumerate(self._lines(stream), 1):
                    if line := line.strip().removeprefix(codecs.BOM_UTF8):
                        yield number, _decode(number, line)
        except OSError as error:
            raise BadInput(f"{self.path}: {error.strerror}") from None

    def _lines(self, stream: IO[bytes]) -> Iterator[bytes]:
        pending = bytearray()
        for block in self._blocks(stream):
            pending += block
            if b"\n" in block or b"\r" in block:
                # The last line may be unfinished, even if it ends with a carriage return.
                *lines, last = bytes(pending).splitlines(keepends=True)
                pending = bytearray(last)
                yield from lines
            if len(pending) > MAX_LINE_BYTES:
                limit = MAX_LINE_BYTES >> 20
                raise BadInput(f"{self.path}: a line is longer than the limit of {limit} MiB")
        yield from bytes(pending).splitlines()

    def _blocks(self, stream: IO[bytes]) -> Iterator[bytes]:
        """The file in blocks of UTF-8. The hash is of the bytes as they are stored."""
        block = stream.read(_BLOCK)
        is_wide = block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        wide = codecs.getincrementaldecoder("utf-16")("replace")
        while block:
            self._hash.update(block)
            yield wide.decode(block).encode() if is_wide else block
            block = stream.read(_BLOCK)


def _decode(number: int, line: bytes) -> Record | Flaw:
    try:
        record = _RECORD.decode(line)
    except (msgspec.ValidationError, UnicodeDecodeError) as error:
        return Flaw(number, "format", f"not a sequence: {error}")
    except (msgspec.DecodeError, RecursionError) as error:
        return Flaw(number, "format", f"not one whole JSON object on its line: {error}")
    # A decoder keeps the last of two equal keys. The cheap count is enough for most lines.
    if line.count(b"[") != len(record.drafts) + 1:
        repeats = bytes(_KEYS.decode(line).drafts).count(b"[") - len(record.drafts)
        if repeats:
            return Flaw(number, "duplicate", f"`drafts` repeats {repeats} of its positions")
    return record
