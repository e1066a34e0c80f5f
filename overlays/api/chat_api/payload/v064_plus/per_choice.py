"""Let the release answer each choice as a request of its own, and put the answers together.

vLLM's generators keep one parser for all the choices, and number a call as its choice is numbered.
"""

from __future__ import annotations

import asyncio
import copy
from collections.abc import AsyncIterator
from typing import Any, Callable

from .. import sse
from ..events import Json
from ..usage import token_counts

Generate = Callable[[AsyncIterator[Any]], Any]  # Given the engine's results for one choice.


async def response_per_choice(generate: Generate, results: AsyncIterator[Any], count: int) -> Any:
    last: Any = None
    try:
        async for result in results:
            last = result
    except (asyncio.CancelledError, ValueError) as error:  # vLLM's generator reports these.
        last = error
    answers = []
    for index in range(count):
        queue: asyncio.Queue[Any] = asyncio.Queue()
        queue.put_nowait(last)
        queue.put_nowait(None)
        answers.append(await generate(_results_of(index, queue)))
        if not hasattr(answers[-1], "choices"):
            return answers[-1]
        answers[-1].choices[0].index = index
    first, *others = answers
    for other in others:
        first.choices += other.choices
        first.usage.completion_tokens += other.usage.completion_tokens
        first.usage.total_tokens += other.usage.completion_tokens
    return first


async def stream_per_choice(
    generate: Generate, results: AsyncIterator[Any], count: int
) -> AsyncIterator[Json | str]:
    queues: list[asyncio.Queue[Any]] = [asyncio.Queue() for _ in range(count)]
    bodies: asyncio.Queue[tuple[int, Json | str | None]] = asyncio.Queue()

    async def answer(index: int) -> None:
        try:
            async for line in generate(_results_of(index, queues[index])):
                bodies.put_nowait((index, sse.load(line)))
        finally:
            bodies.put_nowait((index, None))

    tasks = [asyncio.ensure_future(answer(index)) for index in range(count)]
    sharing = asyncio.ensure_future(_share(results, queues))
    totals: list[Json] = []
    try:
        while count:
            index, body = await bodies.get()
            if body is None:
                count -= 1
                await tasks[index]
            elif isinstance(body, str):
                continue
            elif "choices" not in body:  # An error, which every choice meets.
                yield body
                break
            elif body["choices"]:
                yield {**body, "choices": [{**body["choices"][0], "index": index}]}
            else:
                totals.append(body)
        if totals and not count:
            usage = totals[0]["usage"]
            completion = sum(total["usage"]["completion_tokens"] for total in totals)
            usage.update(token_counts(usage["prompt_tokens"], completion))
            yield totals[0]
        yield sse.DONE
    finally:
        for task in (sharing, *tasks):
            task.cancel()


async def _share(results: AsyncIterator[Any], queues: list[asyncio.Queue[Any]]) -> None:
    end = None
    try:
        async for result in results:
            for queue in queues:
                queue.put_nowait(result)
    except Exception as error:  # Each choice's generator reports the error.
        end = error
    finally:
        for queue in queues:
            queue.put_nowait(end)


async def _results_of(index: int, queue: asyncio.Queue[Any]) -> AsyncIterator[Any]:
    """The queue holds results for all the choices, and then None or an error."""
    while (result := await queue.get()) is not None:
        if isinstance(result, BaseException):
            raise result
        own = copy.copy(result)
        own.outputs = [copy.copy(output) for output in result.outputs if output.index == index]
        for output in own.outputs:
            output.index = 0
        yield own
