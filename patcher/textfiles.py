"""Read the files that users write, however their editor saved them."""

import codecs
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from patcher.errors import BadInput

MAX_BYTES = 64 * 1024 * 1024


def read_text(path: Path, *, keep_line_ends: bool = False) -> str:
    """UTF-8, or UTF-16 with its byte order mark, as PowerShell writes. `-` is standard input."""
    try:
        if str(path) == "-":
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with path.open("rb") as stream:
                data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{path}:{line}: not UTF-8 text", "Save the file as UTF-8.") from None
    return text if keep_line_ends else text.replace("\r\n", "\n").replace("\r", "\n")


def json_lines(text: str, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each line's place and object, its own keys in lower case. Blank lines are passed over."""
    for number, line in enumerate(text.split("\n"), 1):
        place = f"{path}:{number}"
        if not line.strip():
            continue
        try:
            value = json.loads(line.strip().removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            problem = "nested too deeply" if isinstance(error, RecursionError) else error
            raise BadInput(
                f"{place}: not JSON: {problem}", "Write one object on each line."
            ) from None
        if not isinstance(value, dict):
            raise BadInput(f"{place}: expected a JSON object, found {line.strip()[:40]}")
        yield place, {key.strip().lower(): item for key, item in value.items()}
