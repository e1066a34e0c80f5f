"""Let the release answer each choice as a request of its own, and put the answers together.

Its generators keep one parser for all the choices, and number a call as its choice is numbered.
"""

from __future__ import annotations

import asyncio
import copy
import json
from collections.abc import AsyncIterator
from typing import Any, Callable

from ..answers import Json, event_of

Generate = Callable[[AsyncIterator[Any]], Any]  # Given the engine's results for one choice.


async def response_per_choice(generate: Generate, results: AsyncIterator[Any], count: int) -> Any:
    last: Any = None
    try:
        async for result in results:
            last = result
    except (asyncio.CancelledError, ValueError) as error:  # Their generator has words for these.
        last = error
    answers = []
    for index in range(count):
        queue: asyncio.Queue[Any] = asyncio.Queue()
        for item in (last, None):
            queue.put_nowait(item)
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
) -> AsyncIterator[str]:
    queues: list[asyncio.Queue[Any]] = [asyncio.Queue() for _ in range(count)]
    events: asyncio.Queue[tuple[int, str | None]] = asyncio.Queue()

    async def answer(index: int) -> None:
        try:
            async for event in generate(_results_of(index, queues[index])):
                events.put_nowait((index, event))
        finally:
            events.put_nowait((index, None))

    tasks = [asyncio.ensure_future(answer(index)) for index in range(count)]
    sharing = asyncio.ensure_future(_share(results, queues))
    totals: list[Json] = []
    try:
        while count:
            index, event = await events.get()
            if event is None:
                count -= 1
                await tasks[index]
            elif event.startswith("data: {"):
                chunk = json.loads(event.removeprefix("data: "))
                if "choices" not in chunk:  # An error, which every choice meets.
                    yield event
                    break
                if not chunk["choices"]:
                    totals.append(chunk)
                    continue
                yield event_of({**chunk, "choices": [{**chunk["choices"][0], "index": index}]})
        if totals and not count:
            yield event_of(_summed(totals))
        yield "data: [DONE]\n\n"
    finally:
        for task in (sharing, *tasks):
            task.cancel()


async def _share(results: AsyncIterator[Any], queues: list[asyncio.Queue[Any]]) -> None:
    end = None
    try:
        async for result in results:
            for queue in queues:
                queue.put_nowait(result)
    except Exception as error:  # Each choice's generator reports it.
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


def _summed(totals: list[Json]) -> Json:
    usage = totals[0]["usage"]
    completion = sum(total["usage"]["completion_tokens"] for total in totals)
    counts = {"completion_tokens": completion, "total_tokens": usage["prompt_tokens"] + completion}
    return {**totals[0], "usage": {**usage, **counts}}
