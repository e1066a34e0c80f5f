"""The vendor's handler of plain completions, with our sampling defaults and right totals."""

from __future__ import annotations

import argparse
import functools
import json
from collections.abc import AsyncIterator
from typing import Any, Callable

from vllm.entrypoints.openai.serving_completion import OpenAIServingCompletion

from ..settings import Settings, read_settings
from .bounds import check_bounds


def completion_class(args: argparse.Namespace) -> Callable[..., Any]:
    return functools.partial(Completion, settings=read_settings(args))


class Completion(OpenAIServingCompletion):
    def __init__(self, *args: Any, settings: Settings, **options: Any) -> None:
        super().__init__(*args, **options)
        self._settings = settings

    async def create_completion(self, request: Any, *args: Any, **options: Any) -> Any:
        try:
            check_bounds(request)
        except ValueError as error:
            return self.create_error_response(str(error))
        if request.max_tokens is None:  # OpenAI takes a null for the default.
            request.max_tokens = type(request).model_fields["max_tokens"].default
        self._settings.fill_in(request)
        return await super().create_completion(request, *args, **options)

    async def completion_stream_generator(
        self, request: Any, results: Any, *args: Any, **options: Any
    ) -> AsyncIterator[str]:
        """The vendor's repeats a choice's end until all have ended, and totals only the last."""
        totals = _Totals()
        events = super().completion_stream_generator(request, totals.of(results), *args, **options)
        async for event in events:
            yield totals.mend(event) if '"choices":[]' in event else event


class _Totals:
    def __init__(self) -> None:
        self._prompts: dict[int, int] = {}
        self._completion = 0

    async def of(self, results: AsyncIterator[tuple[int, Any]]) -> AsyncIterator[tuple[int, Any]]:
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
