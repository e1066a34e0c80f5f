"""The tree's OpenAIServingCompletion, with our sampling defaults and its streams corrected."""

from __future__ import annotations

import argparse
import functools
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from itertools import accumulate
from typing import Any, Callable

from vllm.entrypoints.openai.serving_completion import OpenAIServingCompletion
from vllm.outputs import RequestOutput

from .. import sse
from ..settings import Settings, read_settings
from ..usage import token_counts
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
        return await self._open_stream(answer) if self._settings.enabled else answer

    def _tokenize_prompt_input_or_inputs(self, request: Any, *args: Any, **options: Any) -> Any:
        prompts = super()._tokenize_prompt_input_or_inputs(request, *args, **options)
        if not all(prompt["prompt_token_ids"] for prompt in prompts):
            raise ValueError("A prompt can't be empty.")
        request._texts = [prompt["prompt"] for prompt in prompts]
        return prompts

    async def completion_stream_generator(
        self, request: Any, results: Any, *args: Any, **options: Any
    ) -> AsyncIterator[str]:
        """0.6.3 repeats a choice's end until all have ended, and totals only the last choice."""
        prompt_tokens: dict[int, int] = {}
        ended: set[tuple[int, int]] = set()
        completion_tokens = 0

        async def counted(results: AsyncIterator[tuple[int, RequestOutput]]) -> AsyncIterator[Any]:
            nonlocal completion_tokens
            async for prompt, result in results:
                if result.prompt_token_ids is not None:
                    prompt_tokens[prompt] = len(result.prompt_token_ids)
                result.outputs = [one for one in result.outputs if (prompt, one.index) not in ended]
                ended.update((prompt, one.index) for one in result.outputs if one.finish_reason)
                completion_tokens += sum(len(one.token_ids) for one in result.outputs)
                yield prompt, result

        if isinstance(request, CompletionRequest) and request.echo:
            results = _ready_for_echo(results, request._texts)
        lines = super().completion_stream_generator(request, counted(results), *args, **options)
        needs_offsets, ends = request.echo and request.logprobs is not None, Counter[int]()
        async for line in lines:
            body = sse.load(line) if needs_offsets or '"choices":[]' in line else line
            if isinstance(body, dict) and body.get("choices") == []:
                body["usage"].update(token_counts(sum(prompt_tokens.values()), completion_tokens))
            elif isinstance(body, dict):
                _continue_offsets(body.get("choices", ()), ends)
            yield sse.dump(body)


async def _ready_for_echo(
    results: AsyncIterator[tuple[int, RequestOutput]], texts: Sequence[str]
) -> AsyncIterator[Any]:
    """0.6.3 echoes from a prompt's first result, and expects the prompt's text in it."""
    async for prompt, result in results:
        if any(one.token_ids or one.finish_reason for one in result.outputs):  # Past prefill.
            result.prompt, result.prompt_logprobs = texts[prompt], result.prompt_logprobs or []
            yield prompt, result


def _continue_offsets(choices: Any, ends: Counter[int]) -> None:
    """After an echo, 0.6.3's `text_offset` starts again from zero."""
    for choice in choices:
        lengths = map(len, choice["logprobs"]["tokens"])
        *starts, ends[choice["index"]] = accumulate(lengths, initial=ends[choice["index"]])
        choice["logprobs"]["text_offset"] = starts
