"""The vendor's handler of plain completions, with our sampling defaults."""

from __future__ import annotations

import argparse
import functools
from typing import Any, Callable

from vllm.entrypoints.openai.serving_completion import OpenAIServingCompletion

from .bounds import check_bounds
from .settings import Settings, read_settings


def completion_class(args: argparse.Namespace) -> Callable[..., Any]:
    return functools.partial(Completion, settings=read_settings(args))


class Completion(OpenAIServingCompletion):
    def __init__(self, *args: Any, settings: Settings, **options: Any) -> None:
        super().__init__(*args, **options)
        self._settings = settings

    async def create_completion(self, request: Any, raw_request: Any) -> Any:
        try:
            check_bounds(request)
        except ValueError as error:
            return self.create_error_response(str(error))
        if request.max_tokens is None:  # OpenAI takes a null for the default.
            request.max_tokens = type(request).model_fields["max_tokens"].default
        self._settings.fill_in(request)
        return await super().create_completion(request, raw_request)
