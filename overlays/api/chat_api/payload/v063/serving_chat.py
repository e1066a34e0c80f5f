"""The tree's OpenAIServingChat, with our steps before and after its own."""

from __future__ import annotations

import argparse
import asyncio
import functools
import sys
import weakref
from collections.abc import AsyncIterator
from typing import Any, Callable

from pydantic import ConfigDict
from vllm.entrypoints.openai import protocol
from vllm.entrypoints.openai.serving_chat import OpenAIServingChat

from .. import effort, history
from ..events import wants_events
from ..openai_chat import render_response, render_stream
from ..response_reader import ResponseReader
from ..settings import Settings, read_settings
from ..system_messages import text_of, without_billing_header
from . import thread_pool
from .chat_utils import current_request
from .context import ChatContext
from .engine_outputs import fix_engine_outputs
from .request import ChatRequest, convert_request
from .serving_engine import ServingBase
from .usage import V063TokenCounter
from .validation import validate_request


def chat_class(args: argparse.Namespace, base: Any) -> Callable[..., Any]:
    """`base` is the class that the server would use: the vendor's, or a kit's subclass of it."""

    class LayeredServingChat(ServingChat, base):
        pass

    # A kit's handler may build a new request for each choice, which must be a ChatRequest too.
    for module in {sys.modules[cls.__module__] for cls in base.__mro__}:
        if module is not protocol and hasattr(module, "ChatCompletionRequest"):
            vars(module)["ChatCompletionRequest"] = ChatRequest
    return functools.partial(LayeredServingChat, settings=read_settings(args))


# The tree's response classes with room for our fields: a kit's route may read a response.


class _Message(protocol.ChatMessage):
    model_config = ConfigDict(extra="allow")


class _Choice(protocol.ChatCompletionResponseChoice):
    message: _Message


class _UsageInfo(protocol.UsageInfo):
    model_config = ConfigDict(extra="allow")


class _Response(protocol.ChatCompletionResponse):
    choices: list[_Choice]
    usage: _UsageInfo


class _Tokenized(BaseException):
    """Stops a /tokenize request at its tokens. The handler would make a 400 of an Exception."""


by_engine: weakref.WeakValueDictionary[Any, ServingChat] = weakref.WeakValueDictionary()


class ServingChat(ServingBase, OpenAIServingChat):
    chat_request_class = ChatRequest

    def __init__(self, *args: Any, settings: Settings, **options: Any) -> None:
        super().__init__(*args, **options)
        self._settings = settings
        by_engine[self.engine_client] = self
        fix_engine_outputs(self.engine_client)

    async def create_chat_completion(self, request: Any, *args: Any, **options: Any) -> Any:
        try:
            request = convert_request(ChatRequest, request)
            if request._context is None:  # A handler may call itself, once for each choice.
                tokenizer = await self.engine_client.get_tokenizer(None)
                await asyncio.to_thread(self._prepare, request, tokenizer)
        except ValueError as error:
            return self.create_error_response(str(error))
        create = functools.partial(super().create_chat_completion, request, *args, **options)
        token = current_request.set(request)
        try:
            answer = await thread_pool.handle(create, is_slow=bool(request.chat_template))
        finally:
            current_request.reset(token)
        return await self._open_stream(answer) if request._context.reads_response else answer

    async def tokenize(self, request: ChatRequest) -> Any:
        """For /tokenize: handle the request as a chat, and stop once its prompt is tokenized."""
        request._is_only_tokenized, request.n = True, 1
        if not self.enable_auto_tools:  # Nothing is generated, so no parser is needed.
            request.tool_choice = "none"
        try:
            return await self.create_chat_completion(request, None)
        except _Tokenized as end:
            [tokens] = end.args
            return protocol.TokenizeResponse(
                tokens=tokens, count=len(tokens), max_model_len=self.max_model_len
            )

    async def count_prompt_tokens(self, request: ChatRequest) -> Any:
        """The number, or an ErrorResponse."""
        answer = await self.tokenize(request)
        return answer.count if isinstance(answer, protocol.TokenizeResponse) else answer

    def _prepare(self, request: ChatRequest, tokenizer: Any) -> None:
        validate_request(request)
        template = request.chat_template or self.chat_template
        if self._settings.enabled:
            request.messages = without_billing_header(request.messages)
        request.messages = history.for_template(request.messages, tokenizer, template)
        if request._allowed and not self._settings.parses_calls:
            # No grammar of ours fits another parser's format, so the model is shown no others.
            request.tools = [t for t in request.tools or () if request.allows(t.function.name)]

        self._settings.apply_sampling_defaults(request)
        switch = request._new_fields.wants_thinking
        request.chat_template_kwargs = {
            **self._settings.template_kwargs,
            **({} if switch is None else {"enable_thinking": switch}),
            **effort.template_values(request._new_fields.reasoning_effort, tokenizer, template),
            **(request.chat_template_kwargs or {}),
        }
        if "tokenize" in request.chat_template_kwargs:  # The prompt would skip its checks.
            raise ValueError("chat_template_kwargs can't hold `tokenize`.")
        request._context = ChatContext(request, self._settings, tokenizer)
        if request._context.tools:
            request.tool_choice = "auto"  # 0.6.3 refuses "required".

    def _tokenize_prompt_input(
        self, request: ChatRequest, tokenizer: Any, prompt_input: str, *args: Any, **options: Any
    ) -> Any:
        tokenize = super()._tokenize_prompt_input
        prompt_input.encode()  # Half of a surrogate pair is a 400 here, and a 500 in the tokenizer.
        if getattr(request, "_context", None) is None:  # A kit's own route may count tokens here.
            return tokenize(request, tokenizer, prompt_input, *args, **options)
        if request.max_tokens is not None and not 1 <= request.max_tokens <= self.max_model_len:
            raise ValueError(
                f"max_tokens is {request.max_tokens}, but must be from 1 to {self.max_model_len}."
            )
        if request._is_only_tokenized:  # This request type has no max_model_len check.
            text = protocol.TokenizeCompletionRequest(model=request.model, prompt="")
            inputs = tokenize(text, tokenizer, prompt_input, *args, **options)
            raise _Tokenized(inputs["prompt_token_ids"])
        unlimited = request.model_copy(update={"max_tokens": None})
        inputs = tokenize(unlimited, tokenizer, prompt_input, *args, **options)
        request._context.read_prompt(prompt_input)
        wanted = request.max_tokens or self._settings.max_tokens
        room = self.max_model_len - len(inputs["prompt_token_ids"])
        request.max_tokens = wanted and min(wanted, room)
        return inputs

    def chat_completion_stream_generator(self, *args: Any, **options: Any) -> Any:
        generate = functools.partial(super().chat_completion_stream_generator, *args, **options)
        request, reader, lines = self._run(generate)
        if not request._context.reads_response:
            return lines
        chunks = reader.read_stream(lines)
        if request.stream_options and request.stream_options.include_usage:
            chunks = reader.counter.add_usage(chunks, request.stream_options)
        return chunks if wants_events() else render_stream(chunks)

    async def chat_completion_full_generator(self, *args: Any, **options: Any) -> Any:
        generate = functools.partial(super().chat_completion_full_generator, *args, **options)
        request, reader, coming = self._run(generate)
        response = await coming
        is_answer = isinstance(response, protocol.ChatCompletionResponse)
        if not (is_answer and request._context.reads_response):
            return response
        chunk = reader.read_response(response.model_dump())
        return chunk if wants_events() else _Response(**render_response(chunk))

    def _run(self, generate: functools.partial[Any]) -> tuple[ChatRequest, Any, Any]:
        """Call one of the tree's two generators, with the tree's own parsing switched off.

        Kits rename and reorder the arguments, so those that matter are found by their types.
        """
        given = (*generate.args, *generate.keywords.values())
        request: ChatRequest = next(value for value in given if isinstance(value, ChatRequest))
        context, last = request._context, request.messages[-1]
        is_echoed = request.echo and last["role"] == self.get_chat_request_role(request)
        reader = ResponseReader(
            context.new_parser,
            V063TokenCounter(context.tokenizer),
            parallel_tool_calls=context.is_parallel,
            include_reasoning=request._new_fields.include_reasoning,
            echo=text_of(last) if is_echoed else "",
        )

        def adapt(value: Any) -> Any:
            if isinstance(value, AsyncIterator):
                return reader.counter.watch(value)
            return context.request_for_vllm(request) if value is request else value

        options = {name: adapt(value) for name, value in generate.keywords.items()}
        return request, reader, generate.func(*map(adapt, generate.args), **options)
