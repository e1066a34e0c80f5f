"""The vendor's chat handler, with our parser on what it returns."""

from __future__ import annotations

import argparse
import functools
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from typing import Any

from vllm._overlays.qwen3_output import Parser, starts_thinking
from vllm.entrypoints.openai.protocol import ChatCompletionResponse
from vllm.entrypoints.openai.serving_chat import OpenAIServingChat

from .answers import rewrite_stream, rewrite_whole

# The vendor's handler renders the prompt and keeps it to itself. Each request has its own task.
_prompt: ContextVar[str] = ContextVar("prompt", default="")


def chat_class(args: argparse.Namespace) -> Callable[..., Any]:
    return functools.partial(Chat, parses_reasoning=bool(getattr(args, "qwen3_reasoning", None)))


class _Rewritten(ChatCompletionResponse):
    choices: list[dict[str, Any]]


class Chat(OpenAIServingChat):
    def __init__(self, *args: Any, parses_reasoning: bool, **options: Any) -> None:
        super().__init__(*args, **options)
        self._parses_reasoning = parses_reasoning
        self._parses_calls = getattr(self.tool_parser, "is_qwen3_output", False)

    def _tokenize_prompt_input(self, request: Any, tokenizer: Any, prompt: Any, **rest: Any) -> Any:
        _prompt.set(prompt)
        return super()._tokenize_prompt_input(request, tokenizer, prompt, **rest)

    def chat_completion_stream_generator(self, request: Any, *rest: Any) -> AsyncIterator[str]:
        request, new_parser = self._take_over(request)
        events: AsyncIterator[str] = super().chat_completion_stream_generator(request, *rest)
        return rewrite_stream(events, new_parser) if new_parser else events

    async def chat_completion_full_generator(self, request: Any, *rest: Any) -> Any:
        request, new_parser = self._take_over(request)
        response = await super().chat_completion_full_generator(request, *rest)
        if new_parser is None or not isinstance(response, ChatCompletionResponse):
            return response
        return _Rewritten(**rewrite_whole(response.model_dump(), new_parser))

    def _take_over(self, request: Any) -> tuple[Any, Callable[[], Any] | None]:
        """The request as the vendor's code should now see it, and a parser for each choice."""
        if not (self._parses_reasoning or self._parses_calls):
            return request, None
        is_guided = request.to_sampling_params(1).guided_decoding is not None
        thinking = self._parses_reasoning and not is_guided and starts_thinking(_prompt.get())
        tools = None
        if self._parses_calls and request.tools and request.tool_choice in ("auto", None):
            tools = [tool.model_dump() for tool in request.tools]
            request = request.model_copy(update={"tool_choice": "none"})
        return request, functools.partial(Parser, thinking, tools)
