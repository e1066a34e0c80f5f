"""A seeded choice among the user's prompts, as chat requests."""

import hashlib
import heapq
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from patcher.client.wire import Json
from patcher.errors import BadInput
from patcher.progress import Progress
from patcher.sweep.images import as_url, is_image
from patcher.sweep.plan import Workload
from patcher.sweep.prompt_files import rows_of
from patcher.sweep.prompt_forms import asked_by, tools_of, unread_keys

_MAX_DEPTH = 64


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
        """The prompt with `mark` in front, so that it shares no cached prefix with another."""
        first, *rest = self.messages
        content: Any = [{"type": "text", "text": mark}, *_parts(first)]
        if not _parts(first):
            content = f"{mark}\n{first.get('content') or ''}"
        return Prompt(self.id, self.family, [first | {"content": content}, *rest])


@dataclass(frozen=True)
class Selection:
    measured: list[Prompt]
    warmup: list[Prompt]


def select(path: Path, workload: Workload, progress: Progress) -> Selection:
    """A prompt's rank comes from the seed and its content, and not from its place in the file."""
    ranked = _ranked(path, workload.seed)
    rows = heapq.nsmallest(workload.count + workload.warmup, ranked, key=lambda item: item[0])
    if not rows:
        raise BadInput(f"{path}: expected prompts, found none")
    prompts = [_prompt(rank[:12], place, row, path.parent) for rank, place, row in rows]
    if unread := dict.fromkeys(key for _, _, row in rows for key in unread_keys(row)):
        progress(f"{path}: these keys are not sent: {', '.join(unread)}")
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
    """Each distinct prompt with its rank. A repeat would be served from the prefix cache."""
    seen = set()
    for place, row in rows_of(path):
        if _is_too_deep(row):
            raise BadInput(f"{place}: nested deeper than the limit of {_MAX_DEPTH}")
        content = [seed, asked_by(row, place), _images(row)]
        text = json.dumps(content, sort_keys=True, default=_digest)
        if (rank := hashlib.sha256(text.encode()).hexdigest()) not in seen:
            seen.add(rank)
            yield rank, place, row


def _images(row: Json) -> list[Any]:
    images = row.get("images") or row.get("image") or []
    return images if isinstance(images, list) else [images]


def _is_too_deep(value: object, depth: int = 0) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > _MAX_DEPTH or any(_is_too_deep(item, depth + 1) for item in items)


def _digest(value: object) -> str:
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else str(value)


def _prompt(name: str, place: str, row: Json, folder: Path) -> Prompt:
    asked, tools = asked_by(row, place), tools_of(row, place)
    messages: list[Json] = [{"role": "user", "content": asked}] if isinstance(asked, str) else asked
    try:
        json.dumps([messages, tools], allow_nan=False)
    except (TypeError, ValueError) as error:
        raise BadInput(f"{place}: a request can't hold it: {error}") from None
    # Parquet gives every message every key that any has. A data set ends with the answer.
    messages = [{k: v for k, v in message.items() if v is not None} for message in messages]
    if messages[1:] and messages[-1]["role"] == "assistant":
        messages.pop()
    if urls := [as_url(image, folder, place) for image in _images(row)]:
        last = messages[-1]
        images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        words = _parts(last) or [{"type": "text", "text": last.get("content", "")}]
        last["content"] = [*images, *words]
    family = str(row.get("family") or "").encode(errors="replace").decode()
    return Prompt(name, family, messages, tools)


def _parts(message: Json) -> list[Any]:
    content = message.get("content")
    return content if isinstance(content, list) else []
