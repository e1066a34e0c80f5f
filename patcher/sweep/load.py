"""The load generator: stream chat requests, a fixed number at a time, and time them."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

import httpx
import msgspec

from patcher.client.http import CHAT, MAX_BYTES, Client, Request, describe
from patcher.client.wire import Json, Logprobs, Message, Usage
from patcher.sweep.plan import Workload
from patcher.sweep.prompts import Prompt
from patcher.sweep.records import Answer

_QUOTED = 300


class _Choice(msgspec.Struct):
    delta: Message | None = None
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] = []
    usage: Usage | None = None
    error: Any = None


_CHUNK = msgspec.json.Decoder(_Chunk)


class LoadGenerator:
    def __init__(self, client: Client, model: str, workload: Workload) -> None:
        self._client, self._workload = client, workload
        # The runner-up at each token shows whether a difference was a near tie.
        logprobs = {"logprobs": True, "top_logprobs": 2} if workload.token_ids else {}
        self._fields: Json = {
            "model": model,
            "temperature": 0,
            "max_tokens": workload.max_tokens,
            **logprobs,
            **workload.request,
            "stream": True,
            "stream_options": {"include_usage": True},
        }

    def body(self, prompt: Prompt) -> Json:
        tools = {"tools": prompt.tools} if prompt.tools else {}
        return self._fields | tools | {"messages": prompt.messages}

    async def run(self, prompts: Sequence[Prompt], keep: Callable[[Answer], None]) -> float:
        """Send all prompts, and return the seconds that this took."""
        waiting = iter(prompts)

        async def user() -> None:
            for prompt in waiting:
                keep(await self.ask(prompt))

        start = time.perf_counter()
        users = [asyncio.create_task(user()) for _ in range(self._workload.concurrency)]
        try:
            await asyncio.gather(*users)
        finally:  # If `keep` raises for one user, the others stop too.
            for task in users:
                task.cancel()
            await asyncio.wait(users)
        return time.perf_counter() - start

    async def ask(self, prompt: Prompt) -> Answer:
        answer = Answer(prompt.id, prompt.family)
        try:
            await asyncio.wait_for(self._stream(self.body(prompt), answer), self._workload.timeout)
        except asyncio.TimeoutError:
            answer.error = f"no whole answer within {self._workload.timeout:g} s"
        except httpx.HTTPError as error:
            answer.error = describe(error)
        except ValueError as error:
            answer.error = str(error)[:_QUOTED]
        return answer

    async def _stream(self, body: Json, answer: Answer) -> None:
        client, pending, size = self._client, b"", 0
        request = client.build(Request(CHAT, body))
        start = time.perf_counter()
        async with contextlib.aclosing(await client.http.send(request, stream=True)) as response:
            answer.status = response.status_code
            async for piece in response.aiter_bytes():
                seconds, size = time.perf_counter() - start, size + len(piece)
                if response.status_code != 200:
                    raise ValueError(f"HTTP {answer.status}: {piece.decode(errors='replace')}")
                if size > 8 * MAX_BYTES:
                    raise ValueError("a stream without end")
                *lines, pending = (pending + piece).split(b"\n")
                for line in lines:
                    if line.startswith(b"data:") and (data := line[5:].strip()) != b"[DONE]":
                        _add(answer, data, seconds)
        if answer.finish is None or answer.first_token is None:
            raise ValueError(f"HTTP {answer.status}, but no whole stream of tokens")
        answer.completion_tokens = answer.completion_tokens or len(answer.generation.tokens)
        if not answer.completion_tokens:
            raise ValueError("a stream without `usage` or `logprobs`, so its tokens are unknown")


def _add(answer: Answer, data: bytes, seconds: float) -> None:
    chunk = _CHUNK.decode(data)
    if chunk.error or not (chunk.choices or chunk.usage or b'"choices"' in data):
        raise ValueError(f"an error in the stream: {data.decode(errors='replace')}")
    if usage := chunk.usage:
        answer.prompt_tokens, answer.cached_tokens = usage.prompt_tokens, usage.cached_tokens
        answer.completion_tokens = usage.completion_tokens
    for choice in chunk.choices:
        text = choice.delta.generated if choice.delta else ""
        tokens = (choice.logprobs and choice.logprobs.content) or ()
        answer.generation.text += text
        answer.generation.tokens += tokens
        answer.finish = choice.finish_reason or answer.finish
        if text or tokens or choice.finish_reason:  # The role comes before any token exists.
            answer.first_token, answer.seconds = answer.first_token or seconds, seconds
