"""The rows of a file of prompts: text, JSON, JSON Lines or Parquet."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from patcher.client.wire import Json
from patcher.errors import BadInput, Unavailable
from patcher.sweep.prompt_forms import is_message, text_key
from patcher.textfiles import read_text

_FORMATS = "text, JSON, JSON Lines or Parquet"
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_JSON_START = re.compile(r'\s*((\[\s*)?\{|\[ *\n)\s*"')  # Standard input has no suffix.
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")  # Joined files keep their byte order marks.
_COLLECTIONS = ("data", "prompts", "questions", "instances", "examples", "rows")
_BATCH = 64  # Rows of Parquet at a time, which may each hold an image.


def rows_of(path: Path) -> Iterator[tuple[str, Json]]:
    """Each row of a file of prompts, with its place. Keys are in lower case."""
    if path.suffix.lower() == ".parquet":
        return _parquet_rows(path)
    if path.suffix.lower() in (".csv", ".tsv"):
        hint = "Save the prompts alone, one on each line, as .txt."
        raise BadInput(f"{path}: expected {_FORMATS}, not a table", hint)
    text = read_text(path)
    if "\0" in text:
        raise BadInput(f"{path}: expected {_FORMATS}, found binary data")
    if path.suffix.lower() in _JSON_SUFFIXES or _JSON_START.match(text):
        return (row for place, value in _values(text, path) for row in _rows_in(value, place))
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    return ((f"{path}:{number}", {"prompt": line}) for number, line in lines if line)


def _values(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """JSON values one after another, on however many lines each."""
    decoder, end, counted, line = json.JSONDecoder(), 0, 0, 1
    while (gap := _BETWEEN_VALUES.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            problem = "nested too deeply" if isinstance(error, RecursionError) else error
            hint = "Write one array, or one object on each line. Plain text goes in a .txt file."
            raise BadInput(f"{path}:{line}: not JSON: {problem}", hint) from None
        yield f"{path}:{line}", value


def _rows_in(value: Any, place: str) -> Iterator[tuple[str, Json]]:
    if isinstance(value, dict) and not text_key(row := _lowered(value)):
        value = next((row[key] for key in _COLLECTIONS if isinstance(row.get(key), list)), value)
    if isinstance(value, list) and not (value and all(map(is_message, value))):
        for number, item in enumerate(value, 1):
            yield _row(item, f"{place}: item {number}")
    else:
        yield _row(value, place)


def _row(value: Any, place: str) -> tuple[str, Json]:
    if isinstance(value, dict):
        row = _lowered(value)
        body = row.get("body")  # As in a file for OpenAI's batch API.
        return place, _lowered(body) if isinstance(body, dict) and not text_key(row) else row
    if isinstance(value, str | list):
        return place, {"prompt": value}
    raise BadInput(f"{place}: expected an object or a text, found {json.dumps(value)[:40]}")


def _lowered(row: Json) -> Json:
    return {key.strip().lower(): item for key, item in row.items()}


def _parquet_rows(path: Path) -> Iterator[tuple[str, Json]]:
    try:
        import pyarrow.parquet
    except ImportError:
        hint = "Install vllm-patcher[parquet]."
        raise Unavailable(f"{path}: reading Parquet needs pyarrow", hint) from None
    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(_BATCH)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield f"{path}: row {number}", _lowered(row)
    except (pyarrow.ArrowException, OSError) as error:
        raise BadInput(f"{path}: not readable as Parquet: {error}") from None
