"""The vendor's chat handler, with our steps before and after its own."""

from __future__ import annotations

import argparse
import asyncio
import functools
import sys
import weakref
from collections.abc import AsyncIterator
from typing import Any, Callable, ClassVar

from pydantic import ConfigDict
from vllm.entrypoints.openai import protocol
from vllm.entrypoints.openai.serving_chat import OpenAIServingChat

from .. import history
from ..answers import Rewriter
from ..settings import Settings, read_settings
from . import chat_utils, thread_pool
from .context import ChatContext
from .engine_outputs import fix_engine_outputs
from .request import ChatRequest, convert_request
from .serving_engine import ServingBase
from .usage import V063TokenCounter
from .validation import validate_request


def chat_class(args: argparse.Namespace, theirs: Any) -> Callable[..., Any]:
    """`theirs` is the class that the server would use: the vendor's, or a kit's subclass of it."""

    class LayeredServingChat(ServingChat, theirs):
        pass

    # A handler that makes a request anew, as for each of its choices, must make one of ours.
    for module in {sys.modules[cls.__module__] for cls in theirs.__mro__}:
        if module is not protocol and hasattr(module, "ChatCompletionRequest"):
            vars(module)["ChatCompletionRequest"] = ChatRequest
    return functools.partial(LayeredServingChat, settings=read_settings(args))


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


class _Tokenized(BaseException):
    """Ends a chat once it has its tokens. The tree's handler would make a 400 of any Exception."""


class ServingChat(ServingBase, OpenAIServingChat):
    serving: ClassVar[weakref.WeakValueDictionary[Any, ServingChat]] = weakref.WeakValueDictionary()

    def __init__(self, *args: Any, settings: Settings, **options: Any) -> None:
        super().__init__(*args, **options)
        self._settings = settings
        self.serving[self.engine_client] = self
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
        with chat_utils.handling(request):
            answer = await thread_pool.handle(create, is_slow=bool(request.chat_template))
        return await self._opened(answer) if self._settings.enabled else answer

    async def tokenize(self, request: ChatRequest) -> Any:
        """For /tokenize: the chat goes its usual way, as far as its tokens."""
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

    def _prepare(self, request: ChatRequest, tokenizer: Any) -> None:
        validate_request(request)
        template = request.chat_template or self.chat_template
        request.messages = history.for_template(request.messages, tokenizer, template)
        if request._allowed and not self._settings.parses_calls:
            # No grammar of ours fits another parser's format, so the model is shown no others.
            request.tools = [t for t in request.tools or () if request.allows(t.function.name)]

        self._settings.apply_sampling_defaults(request)
        switch = request._new_fields.wants_thinking
        request.chat_template_kwargs = {
            **self._settings.template_kwargs,
            **({} if switch is None else {"enable_thinking": switch}),
            **(request.chat_template_kwargs or {}),
        }
        if "tokenize" in request.chat_template_kwargs:  # It would skip every check of the prompt.
            raise ValueError("chat_template_kwargs can't hold `tokenize`.")
        request._context = ChatContext(request, self._settings, tokenizer)
        if request._context.tools:
            request.tool_choice = "auto"  # The vendor's code refuses "required".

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
        if request._is_only_tokenized:  # The tree holds this kind of request to no window.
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
        answer = _Answer(self, generate)
        events, wanted = answer.generate(), answer.request.stream_options
        if not self._settings.enabled:
            return events
        if not (wanted and wanted.include_usage):
            return answer.rewriter.stream(events)
        # The vendor's model has this on by default, and OpenAI has no such thing.
        is_running = wanted.model_dump(exclude_unset=True).get("continuous_usage_stats")
        return answer.rewriter.stream(events, answer.usage.so_far if is_running else lambda: None)

    async def chat_completion_full_generator(self, *args: Any, **options: Any) -> Any:
        generate = functools.partial(super().chat_completion_full_generator, *args, **options)
        answer = _Answer(self, generate)
        response = await answer.generate()
        if not (self._settings.enabled and isinstance(response, protocol.ChatCompletionResponse)):
            return response
        return _Response(**answer.rewriter.whole(response.model_dump()))


class _Answer:
    """A call of one of the tree's two generators, to be made with its own parsing switched off.

    The arguments that matter are known by their types, whatever their names and places.
    """

    def __init__(self, handler: ServingChat, call: functools.partial[Any]) -> None:
        self._call = call
        given = (*call.args, *call.keywords.values())
        request: ChatRequest = next(v for v in given if isinstance(v, ChatRequest))
        self.request = request
        turn, last = request._context, request.messages[-1]
        is_echoed = request.echo and last["role"] == handler.get_chat_request_role(request)
        self.usage = V063TokenCounter(turn.tokenizer)
        self.rewriter = Rewriter(
            turn.new_parser,
            self.usage,
            parallel=turn.is_parallel,
            shows_reasoning=request._new_fields.include_reasoning,
            echo=history.text_of(last) if is_echoed else "",
        )

    def generate(self) -> Any:
        options = {name: self._adapted(value) for name, value in self._call.keywords.items()}
        return self._call.func(*map(self._adapted, self._call.args), **options)

    def _adapted(self, argument: Any) -> Any:
        if argument is self.request:
            return self.request._context.request_for_vllm(self.request)
        return self.usage.counting(argument) if isinstance(argument, AsyncIterator) else argument
