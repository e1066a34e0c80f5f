"""The vendor's handler of plain completions, with our sampling defaults."""

from __future__ import annotations

import argparse
import functools
from typing import Any, Callable

from vllm.entrypoints.openai.serving_completion import OpenAIServingCompletion

from .settings import Settings, read_settings


def completion_class(args: argparse.Namespace) -> Callable[..., Any]:
    return functools.partial(Completion, settings=read_settings(args))


class Completion(OpenAIServingCompletion):
    def __init__(self, *args: Any, settings: Settings, **options: Any) -> None:
        super().__init__(*args, **options)
        self._settings = settings

    async def create_completion(self, request: Any, raw_request: Any) -> Any:
        self._settings.fill_in(request)
        return await super().create_completion(request, raw_request)
