"""The vendor's chat handler, with our steps before and after its own."""

from __future__ import annotations

import argparse
import asyncio
import functools
from collections.abc import AsyncIterator
from typing import Any, Callable

from vllm.entrypoints.openai.protocol import ChatCompletionResponse, ErrorResponse
from vllm.entrypoints.openai.serving_chat import OpenAIServingChat

from .. import history
from ..answers import Rewriter
from ..keep_alive import open_stream
from ..settings import Settings, read_settings
from .bounds import check_bounds
from .turn import Turn
from .usage import Usage


def chat_class(args: argparse.Namespace) -> Callable[..., Any]:
    return functools.partial(Chat, settings=read_settings(args))


class _Rewritten(ChatCompletionResponse):
    choices: list[dict[str, Any]]
    usage: dict[str, Any]


class Chat(OpenAIServingChat):
    def __init__(self, *args: Any, settings: Settings, **options: Any) -> None:
        super().__init__(*args, **options)
        self._settings = settings

    async def create_chat_completion(self, request: Any, raw_request: Any = None) -> Any:
        try:
            await self._prepare(request)
        except ValueError as error:
            return self.create_error_response(str(error))
        answer = await super().create_chat_completion(request, raw_request)
        if not (self._settings.is_on and isinstance(answer, AsyncIterator)):
            return answer
        stream = await open_stream(answer)
        return ErrorResponse(**stream) if isinstance(stream, dict) else stream

    async def _prepare(self, request: Any) -> None:
        check_bounds(request)
        if request.max_tokens is not None and not 1 <= request.max_tokens <= self.max_model_len:
            raise ValueError(
                f"max_tokens is {request.max_tokens}, but must be from 1 to {self.max_model_len}."
            )
        if not self.model_config.is_multimodal_model:
            history.refuse_media(request.messages)
        tokenizer = await self.engine_client.get_tokenizer(None)
        template = request.chat_template or self.chat_template
        request.messages = history.for_template(request.messages, tokenizer, template)

        self._settings.fill_in(request)
        switch = request.thinking_switch
        request.chat_template_kwargs = {
            **self._settings.template_kwargs,
            **({} if switch is None else {"enable_thinking": switch}),
            **(request.chat_template_kwargs or {}),
        }
        request._turn = await asyncio.to_thread(Turn, request, self._settings)
        if request._turn.tools:
            request.tool_choice = "auto"  # The vendor's code refuses "required".

    def _tokenize_prompt_input(self, request: Any, tokenizer: Any, prompt: str, **rest: Any) -> Any:
        prompt.encode()  # Half of a surrogate pair is a 400 here, and a 500 in the tokenizer.
        request._turn.read_prompt(prompt)
        wanted, request.max_tokens = request.max_tokens or self._settings.max_tokens, None
        inputs = super()._tokenize_prompt_input(request, tokenizer, prompt, **rest)
        room = self.max_model_len - len(inputs["prompt_token_ids"])
        request.max_tokens = wanted and min(wanted, room)
        return inputs

    def chat_completion_stream_generator(
        self, request: Any, results: Any, name: str, conversation: Any, tokenizer: Any, *rest: Any
    ) -> Any:
        generate = super().chat_completion_stream_generator
        if not self._settings.is_on:
            return generate(request, results, name, conversation, tokenizer, *rest)
        theirs, results, rewriter, usage = _take_over(request, results, tokenizer)
        events = generate(theirs, results, name, conversation, tokenizer, *rest)
        options = request.stream_options
        if not (options and options.include_usage):
            return rewriter.stream(events)
        # The vendor's model has this on by default, and OpenAI has no such thing.
        is_running = options.model_dump(exclude_unset=True).get("continuous_usage_stats")
        return rewriter.stream(events, usage.so_far if is_running else lambda: None)

    async def chat_completion_full_generator(
        self, request: Any, results: Any, name: str, conversation: Any, tokenizer: Any, *rest: Any
    ) -> Any:
        generate = super().chat_completion_full_generator
        if not self._settings.is_on:
            return await generate(request, results, name, conversation, tokenizer, *rest)
        theirs, results, rewriter, _ = _take_over(request, results, tokenizer)
        response = await generate(theirs, results, name, conversation, tokenizer, *rest)
        if not isinstance(response, ChatCompletionResponse):
            return response
        return _Rewritten(**rewriter.whole(response.model_dump()))


def _take_over(request: Any, results: Any, tokenizer: Any) -> tuple[Any, Any, Rewriter, Usage]:
    turn, usage = request._turn, Usage(tokenizer)
    rewriter = Rewriter(turn.new_parser, usage, parallel=turn.is_parallel)
    return turn.without_our_part(request), usage.counting(results), rewriter, usage
