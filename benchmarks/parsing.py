"""Time the parser: that it is linear, and what it adds to a stream.

Usage: python -m benchmarks.parsing
"""

import asyncio
import gc
import json
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

from overlays.api.chat_api.payload.openai_chat import render_stream
from overlays.api.chat_api.payload.response_reader import ResponseReader
from overlays.api.chat_api.payload.usage import TokenCounter
from overlays.lib.qwen3_output.payload import Parser

RUNS = 7
CHUNK = 4
PROPERTIES = {"text": {"type": "string"}, "list": {"type": "array"}}
TOOLS = [{"function": {"name": "f", "parameters": {"properties": PROPERTIES}}}]
OPEN = "<tool_call>\n<function=f>\n<parameter=text>\n"
CLOSE = "\n</parameter>\n</function>\n</tool_call>"
LINE = '    if size < limit and name != "x":\n'

# What comes first, what is repeated, and whether the output starts as reasoning.
INPUTS = {
    "prose": ("", "Plain words. ", False),
    "a string": (OPEN, LINE, False),
    "an array": (OPEN.replace("text", "list") + "[", "1, ", False),
    "near misses of tags": ("", "<tool_call> <function \n<func</think", True),
    "near misses in a value": (OPEN, "</parameter> x\n</functio\n<parameter", False),
    "newlines": ("a", "\n", False),
    "newlines after <tool_call>": ("<tool_call>", "\n", False),
    "newlines after </parameter>": (OPEN + "</parameter>", "\n", False),
    "calls": ("", OPEN + "x" + CLOSE, False),
    "calls inside reasoning": ("", OPEN + "x" + CLOSE, True),
}


def chunks(text: str) -> list[str]:
    return [text[start : start + CHUNK] for start in range(0, len(text), CHUNK)]


def parse(pieces: list[str], thinking: bool = False) -> None:
    parser = Parser(thinking, TOOLS)
    for piece in pieces:
        parser.feed(piece)
    parser.finish()


def least_times(*jobs: Callable[[], object]) -> list[float]:
    """The jobs take turns, so that a change in the machine's load falls on all of them."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(RUNS):
        for job, taken in zip(jobs, times, strict=True):
            gc.collect()
            start = time.process_time()
            job()
            taken.append(time.process_time() - start)
    return [min(taken) for taken in times]


def growth(opening: str, unit: str, thinking: bool) -> float:
    small, large = (chunks(opening + unit * (size // len(unit))) for size in (50_000, 500_000))
    once, tenfold = least_times(lambda: parse(small, thinking), lambda: parse(large, thinking))
    return tenfold / once


def as_chunk(piece: str) -> dict[str, Any]:
    choice = {"index": 0, "delta": {"content": piece}, "logprobs": None, "finish_reason": None}
    head = {"id": "chat-" + "0" * 32, "object": "chat.completion.chunk", "created": 1_800_000_000}
    return {**head, "model": "llm", "choices": [choice]}


async def tenths(lines: list[str]) -> list[float]:
    """The time that the server's streaming hook takes for each tenth of the lines."""
    marks: list[float] = []

    async def vendors() -> AsyncIterator[str]:
        for index, line in enumerate(lines):
            if index % (len(lines) // 10) == 0:
                marks.append(time.process_time())
            yield line

    reader = ResponseReader(lambda: Parser(False, TOOLS), TokenCounter(None))
    async for _ in render_stream(reader.read_stream(vendors())):
        pass
    marks.append(time.process_time())
    return [marks[index + 1] - marks[index] for index in range(10)]


def main() -> None:
    print("Ten times the output costs:")
    for name, arguments in INPUTS.items():
        print(f"  {growth(*arguments):4.1f} x  {name}")

    pieces = chunks(OPEN + LINE * (160_000 // len(LINE)) + CLOSE)
    bodies = list(map(as_chunk, pieces))
    lines = [f"data: {json.dumps(body)}\n\n" for body in bodies]
    runs = [asyncio.run(tenths(lines)) for _ in range(RUNS)]
    first, last = (min(run[index] for run in runs) for index in (0, 9))
    parsing, serialising = least_times(lambda: parse(pieces), lambda: list(map(json.dumps, bodies)))
    print(f"A 160 KB argument in {len(pieces)} chunks:")
    print(f"  the hook's last tenth / its first: {last / first:.2f}")
    print(f"  the parser / json.dumps: {parsing / serialising:.2f}, {parsing:.3f} s")
    print(f"  the whole hook / json.dumps: {min(map(sum, runs)) / serialising:.2f}")


if __name__ == "__main__":
    main()
