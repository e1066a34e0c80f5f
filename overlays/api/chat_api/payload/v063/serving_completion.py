"""The vendor's handler of plain completions, with our sampling defaults and right streams."""

from __future__ import annotations

import argparse
import functools
import json
from collections import Counter
from collections.abc import AsyncIterator
from itertools import accumulate
from typing import Any, Callable

from vllm.entrypoints.openai.serving_completion import OpenAIServingCompletion
from vllm.outputs import RequestOutput

from ..answers import event_of
from ..settings import Settings, read_settings
from . import thread_pool
from .request import CompletionRequest, convert_request
from .serving_engine import ServingBase
from .validation import validate_request


def completion_class(args: argparse.Namespace) -> Callable[..., Any]:
    return functools.partial(ServingCompletion, settings=read_settings(args))


class ServingCompletion(ServingBase, OpenAIServingCompletion):
    def __init__(self, *args: Any, settings: Settings, **options: Any) -> None:
        super().__init__(*args, **options)
        self._settings = settings

    async def create_completion(self, request: Any, *args: Any, **options: Any) -> Any:
        try:
            request = convert_request(CompletionRequest, request)
            validate_request(request)
        except ValueError as error:
            return self.create_error_response(str(error))
        if request.max_tokens is None:  # OpenAI takes a null for the default.
            request.max_tokens = type(request).model_fields["max_tokens"].default
        self._settings.apply_sampling_defaults(request)
        create = functools.partial(super().create_completion, request, *args, **options)
        answer = await thread_pool.handle(create)
        return await self._opened(answer) if self._settings.enabled else answer

    def _tokenize_prompt_input_or_inputs(self, request: Any, *args: Any, **options: Any) -> Any:
        prompts = super()._tokenize_prompt_input_or_inputs(request, *args, **options)
        if not all(prompt["prompt_token_ids"] for prompt in prompts):
            raise ValueError("A prompt can't be empty.")
        request._texts = [prompt["prompt"] for prompt in prompts]
        return prompts

    async def completion_stream_generator(
        self, request: Any, results: Any, *args: Any, **options: Any
    ) -> AsyncIterator[str]:
        """The vendor's repeats a choice's end until all have ended, and totals only the last."""
        totals = _Totals()
        if isinstance(request, CompletionRequest) and request.echo:
            results = _ready_for_echo(results, request._texts)
        events = super().completion_stream_generator(request, totals.of(results), *args, **options)
        if request.echo and request.logprobs is not None:
            events = _with_offsets(events)
        async for event in events:
            yield totals.mend(event) if '"choices":[]' in event else event


async def _ready_for_echo(
    results: AsyncIterator[tuple[int, RequestOutput]], texts: list[str]
) -> AsyncIterator[tuple[int, RequestOutput]]:
    """The vendor's code echoes from a prompt's first result, and expects the prompt in it."""
    async for prompt, result in results:
        if any(one.token_ids or one.finish_reason for one in result.outputs):  # Not just a chunk.
            result.prompt, result.prompt_logprobs = texts[prompt], result.prompt_logprobs or []
            yield prompt, result


async def _with_offsets(events: AsyncIterator[str]) -> AsyncIterator[str]:
    """After an echo, the vendor's offsets start again from zero."""
    ends: Counter[int] = Counter()
    async for event in events:
        chunk = json.loads(event.removeprefix("data: ")) if event.startswith("data: {") else {}
        for choice in chunk.get("choices", ()):
            lengths = map(len, choice["logprobs"]["tokens"])
            *starts, ends[choice["index"]] = accumulate(lengths, initial=ends[choice["index"]])
            choice["logprobs"]["text_offset"] = starts
        yield event_of(chunk) if chunk.get("choices") else event


class _Totals:
    def __init__(self) -> None:
        self._prompts: dict[int, int] = {}
        self._completion = 0

    async def of(
        self, results: AsyncIterator[tuple[int, RequestOutput]]
    ) -> AsyncIterator[tuple[int, RequestOutput]]:
        ended = set()
        async for prompt, result in results:
            if result.prompt_token_ids is not None:
                self._prompts[prompt] = len(result.prompt_token_ids)
            result.outputs = [one for one in result.outputs if (prompt, one.index) not in ended]
            ended |= {(prompt, one.index) for one in result.outputs if one.finish_reason}
            self._completion += sum(len(one.token_ids) for one in result.outputs)
            yield prompt, result

    def mend(self, event: str) -> str:
        chunk, prompt = json.loads(event.removeprefix("data: ")), sum(self._prompts.values())
        chunk["usage"].update(
            prompt_tokens=prompt,
            completion_tokens=self._completion,
            total_tokens=prompt + self._completion,
        )
        return f"data: {json.dumps(chunk)}\n\n"
