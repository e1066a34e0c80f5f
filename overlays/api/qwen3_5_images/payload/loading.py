"""Load a request's images, off the event loop. All are measured before any is decoded."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Awaitable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, NamedTuple, TypeVar

from .cache import ImageCache
from .decoding import Decoded, decode, measure, read_data_url
from .fetching import Fetcher
from .parts import ImagePart
from .sizing import Sizing

_MAX_NEW_PIXELS = 2**30  # A small request must not buy minutes of decoding.
_FETCHES_AT_ONCE = 8
_DECODES_AT_ONCE = 2  # Half of the threads, so that one long history delays no other request.
_threads = ThreadPoolExecutor(2 * _DECODES_AT_ONCE, thread_name_prefix="images")


class File(NamedTuple):
    place: str
    content: bytes
    digest: bytes
    width: int
    height: int


_Item = TypeVar("_Item", ImagePart, File)
_Result = TypeVar("_Result")


async def read_files(parts: Sequence[ImagePart], fetcher: Fetcher) -> list[File]:
    async def read(part: ImagePart) -> File:
        if part.url[:5].lower() == "data:":
            content = await _in_thread(read_data_url, part.url)
        else:
            content = await fetcher.fetch(part.url)
        return await _in_thread(_measured, part.place, content)

    return await _each(read, parts, _FETCHES_AT_ONCE)


async def decode_files(files: Sequence[File], sizing: Sizing, cache: ImageCache) -> list[Decoded]:
    # Take what is cached first, or the new images would push out those of the same history.
    ready = {file.digest: hit for file in files if (hit := cache.get((file.digest, sizing)))}
    new = list({file.digest: file for file in files if file.digest not in ready}.values())
    if (pixels := sum(file.width * file.height for file in new)) > _MAX_NEW_PIXELS:
        raise ValueError(
            f"The request's new images have {pixels:,} pixels, but the limit is "
            f"{_MAX_NEW_PIXELS:,}. Send fewer or smaller ones."
        )

    async def add(file: File) -> None:
        ready[file.digest] = await _in_thread(decode, file.content, sizing)
        cache.put((file.digest, sizing), ready[file.digest])

    await _each(add, new, _DECODES_AT_ONCE)
    return [ready[file.digest] for file in files]


def _measured(place: str, content: bytes) -> File:
    return File(place, content, hashlib.sha256(content).digest(), *measure(content))


async def _in_thread(work: Callable[..., _Result], *args: Any) -> _Result:
    return await asyncio.get_running_loop().run_in_executor(_threads, work, *args)


async def _each(
    work: Callable[[_Item], Awaitable[_Result]], items: Sequence[_Item], at_once: int
) -> list[_Result]:
    """The first failure cancels the rest, and says which image it was."""
    turns = asyncio.Semaphore(at_once)

    async def run(item: _Item) -> _Result:
        try:
            async with turns:
                return await work(item)
        except ValueError as error:
            raise ValueError(f"The image at {item.place} is refused: {error}.") from None

    tasks = [asyncio.ensure_future(run(item)) for item in items]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
