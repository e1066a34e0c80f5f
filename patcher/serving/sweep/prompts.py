"""The user's prompts, from text, JSON Lines or Parquet, and a seeded choice among them."""

import hashlib
import heapq
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patcher.errors import BadInput, Unavailable
from patcher.serving.client.wire import Json
from patcher.serving.sweep.images import as_url, is_image
from patcher.serving.sweep.plan import Workload
from patcher.textfiles import json_lines, read_text

_TEXT_KEYS = ("messages", "prompt", "question", "instruction", "text")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_ONE_EACH = "Save the prompts alone, one on each line, as .txt."
_MAX_DEPTH = 64
_BATCH = 64  # Rows of Parquet at a time, which may each hold an image.


@dataclass(frozen=True)
class Prompt:
    id: str
    family: str
    messages: list[Json]
    tools: list[Json] | None = None

    @property
    def has_images(self) -> bool:
        return any(is_image(part) for message in self.messages for part in _parts(message))

    def without_images(self) -> "Prompt":
        def plain(message: Json) -> Json:
            kept = [part for part in _parts(message) if not is_image(part)]
            return message if kept == _parts(message) else message | {"content": kept or ""}

        return Prompt(self.id, self.family, list(map(plain, self.messages)), self.tools)

    def marked(self, mark: str) -> "Prompt":
        """With another beginning, so that it shares no cached prefix with any other prompt."""
        first, *rest = self.messages
        content: Any = [{"type": "text", "text": mark}, *_parts(first)]
        if not _parts(first):
            content = f"{mark}\n{first.get('content') or ''}"
        return Prompt(self.id, self.family, [first | {"content": content}, *rest])


@dataclass(frozen=True)
class Selection:
    measured: list[Prompt]
    warmup: list[Prompt]


def select(path: Path, workload: Workload) -> Selection:
    """A prompt's rank comes from the seed and its content, and not from its place in the file."""
    ranked = _ranked(path, workload.seed)
    rows = heapq.nsmallest(workload.count + workload.warmup, ranked, key=lambda item: item[0])
    if not rows:
        raise BadInput(f"{path}: expected prompts, found none")
    prompts = [_prompt(rank[:12], place, row, path.parent) for rank, place, row in rows]
    if not workload.images:
        prompts = [prompt.without_images() for prompt in prompts]
    measured, spare = prompts[: workload.count], prompts[workload.count :]
    # A server keeps an image's features too, whatever text comes before it.
    pool = spare or [prompt.without_images() for prompt in measured]
    warmup = [pool[n % len(pool)].marked(_mark(n)) for n in range(workload.warmup)]
    return Selection(measured, warmup)


def _mark(number: int) -> str:
    return hashlib.sha256(f"warm-up {number}".encode()).hexdigest()[:32]


def _ranked(path: Path, seed: int) -> Iterator[tuple[str, str, Json]]:
    """A repeated prompt is taken once: its repeats would be served from the prefix cache."""
    seen = set()
    for place, row in _rows(path):
        key = next((key for key in _TEXT_KEYS if row.get(key)), None)
        if key is None:
            found = ", ".join(map(repr, row)) or "no key"
            raise BadInput(f"{place}: expected text in one of {_TEXT_KEYS}, found {found}")
        if _is_too_deep(row):
            raise BadInput(f"{place}: nested deeper than the limit of {_MAX_DEPTH}")
        images = row.get("images") or row.get("image") or []
        row |= {"asked": row[key], "images": images if isinstance(images, list) else [images]}
        content = json.dumps([seed, row["asked"], row["images"]], sort_keys=True, default=_digest)
        if (rank := hashlib.sha256(content.encode()).hexdigest()) not in seen:
            seen.add(rank)
            yield rank, place, row


def _is_too_deep(value: object, depth: int = 0) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > _MAX_DEPTH or any(_is_too_deep(item, depth + 1) for item in items)


def _digest(value: object) -> str:
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else str(value)


def _rows(path: Path) -> Iterator[tuple[str, Json]]:
    if path.suffix.lower() == ".parquet":
        return _parquet_rows(path)
    if path.suffix.lower() in (".csv", ".tsv"):
        raise BadInput(f"{path}: expected text, JSON Lines or Parquet, not a table", _ONE_EACH)
    text = read_text(path)
    if "\0" in text:
        raise BadInput(f"{path}: expected text, JSON Lines or Parquet, found binary data")
    if path.suffix.lower() in _JSON_SUFFIXES or text.lstrip().startswith('{"'):
        return json_lines(text, path)
    lines = enumerate(map(str.strip, text.split("\n")), 1)
    return ((f"{path}:{number}", {"prompt": line}) for number, line in lines if line)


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
            yield f"{path}: row {number}", {key.strip().lower(): row[key] for key in row}
    except (pyarrow.ArrowException, OSError) as error:
        raise BadInput(f"{path}: not readable as Parquet: {error}") from None


def _prompt(name: str, place: str, row: Json, folder: Path) -> Prompt:
    asked, tools = row["asked"], row.get("tools")
    messages: list[Json] = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
    if not (isinstance(messages, list) and all(map(_is_message, messages))):
        raise BadInput(f"{place}: expected a text, or a list of messages with a `role` each")
    try:
        json.dumps([messages, tools], allow_nan=False)
    except (TypeError, ValueError) as error:
        raise BadInput(f"{place}: a request can't hold it: {error}") from None
    # Parquet gives every message every key that any has. A data set ends with the answer.
    messages = [{k: v for k, v in message.items() if v is not None} for message in messages]
    if messages[1:] and messages[-1]["role"] == "assistant":
        messages.pop()
    if urls := [as_url(image, folder, place) for image in row["images"]]:
        last = messages[-1]
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        words = _parts(last) or [{"type": "text", "text": last.get("content", "")}]
        last["content"] = [*images, *words]
    family = str(row.get("family") or "").encode(errors="replace").decode()
    return Prompt(name, family, messages, tools or None)


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("role"), str)


def _parts(message: Json) -> list[Any]:
    content = message.get("content")
    return content if isinstance(content, list) else []
