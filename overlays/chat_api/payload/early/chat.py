"""The vendor's chat handler, with our steps before and after its own."""

from __future__ import annotations

import argparse
import asyncio
import functools
from collections.abc import AsyncIterator
from typing import Any, Callable

from pydantic import ConfigDict
from vllm.entrypoints.openai import protocol
from vllm.entrypoints.openai.serving_chat import OpenAIServingChat

from .. import history
from ..answers import Rewriter
from ..keep_alive import open_stream
from ..settings import Settings, read_settings
from .bounds import check_bounds
from .request import ChatRequest
from .turn import Turn
from .usage import Usage


def chat_class(args: argparse.Namespace) -> Callable[..., Any]:
    return functools.partial(Chat, settings=read_settings(args))


# The tree's own classes with room for our fields, since its routes may go on to read an answer.


class _Message(protocol.ChatMessage):
    model_config = ConfigDict(extra="allow")


class _Choice(protocol.ChatCompletionResponseChoice):
    message: _Message


class _UsageInfo(protocol.UsageInfo):
    model_config = ConfigDict(extra="allow")


class _Response(protocol.ChatCompletionResponse):
    choices: list[_Choice]
    usage: _UsageInfo


class Chat(OpenAIServingChat):
    def __init__(self, *args: Any, settings: Settings, **options: Any) -> None:
        super().__init__(*args, **options)
        self._settings = settings

    async def create_chat_completion(self, request: Any, *args: Any, **options: Any) -> Any:
        try:
            request = ChatRequest.of(request)
            if request._turn is None:  # A handler may call itself, once for each choice.
                await self._prepare(request)
        except ValueError as error:
            return self.create_error_response(str(error))
        answer = await super().create_chat_completion(request, *args, **options)
        if not (self._settings.is_on and isinstance(answer, AsyncIterator)):
            return answer
        stream = await open_stream(answer)
        return protocol.ErrorResponse(**stream) if isinstance(stream, dict) else stream

    async def _prepare(self, request: ChatRequest) -> None:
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
        switch = request._new.thinking_switch
        request.chat_template_kwargs = {
            **self._settings.template_kwargs,
            **({} if switch is None else {"enable_thinking": switch}),
            **(request.chat_template_kwargs or {}),
        }
        request._turn = await asyncio.to_thread(Turn, request, self._settings, tokenizer)
        if request._turn.tools:
            request.tool_choice = "auto"  # The vendor's code refuses "required".

    def _tokenize_prompt_input(
        self, request: Any, tokenizer: Any, prompt_input: str, *args: Any, **options: Any
    ) -> Any:
        tokenize = super()._tokenize_prompt_input
        prompt_input.encode()  # Half of a surrogate pair is a 400 here, and a 500 in the tokenizer.
        request._turn.read_prompt(prompt_input)
        wanted, request.max_tokens = request.max_tokens or self._settings.max_tokens, None
        inputs = tokenize(request, tokenizer, prompt_input, *args, **options)
        room = self.max_model_len - len(inputs["prompt_token_ids"])
        request.max_tokens = wanted and min(wanted, room)
        return inputs

    def chat_completion_stream_generator(self, *args: Any, **options: Any) -> Any:
        generate = functools.partial(super().chat_completion_stream_generator, *args, **options)
        if not self._settings.is_on:
            return generate()
        answer = _Answer(generate)
        events, wanted = answer.generate(), answer.request.stream_options
        if not (wanted and wanted.include_usage):
            return answer.rewriter.stream(events)
        # The vendor's model has this on by default, and OpenAI has no such thing.
        is_running = wanted.model_dump(exclude_unset=True).get("continuous_usage_stats")
        return answer.rewriter.stream(events, answer.usage.so_far if is_running else lambda: None)

    async def chat_completion_full_generator(self, *args: Any, **options: Any) -> Any:
        generate = functools.partial(super().chat_completion_full_generator, *args, **options)
        if not self._settings.is_on:
            return await generate()
        answer = _Answer(generate)
        response = await answer.generate()
        if not isinstance(response, protocol.ChatCompletionResponse):
            return response
        return _Response(**answer.rewriter.whole(response.model_dump()))


class _Answer:
    """A call of one of the tree's two generators, to be made with its own parsing switched off.

    The arguments that matter are known by their types, whatever their names and places.
    """

    def __init__(self, call: functools.partial[Any]) -> None:
        self._call = call
        given = (*call.args, *call.keywords.values())
        self.request: ChatRequest = next(v for v in given if isinstance(v, ChatRequest))
        turn = self.request._turn
        self.usage = Usage(turn.tokenizer)
        self.rewriter = Rewriter(turn.new_parser, self.usage, parallel=turn.is_parallel)

    def generate(self) -> Any:
        options = {name: self._adapted(value) for name, value in self._call.keywords.items()}
        return self._call.func(*map(self._adapted, self._call.args), **options)

    def _adapted(self, argument: Any) -> Any:
        if argument is self.request:
            return self.request._turn.without_our_part(self.request)
        return self.usage.counting(argument) if isinstance(argument, AsyncIterator) else argument
