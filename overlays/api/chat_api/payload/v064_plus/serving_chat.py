"""The release's OpenAIServingChat, with our steps before and after its own."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable

from pydantic import create_model

from .. import history, sse
from ..events import wants_events
from ..keep_alive import kept_alive
from ..openai_chat import render_response, render_stream
from ..settings import Settings, read_settings
from ..system_messages import without_billing_header
from . import anthropic
from .abort import abort_on_exit
from .context import ChatContext
from .counting import count_prompt_tokens
from .effort import fit_effort
from .request import chat_request_class

_Function = Callable[..., Any]
_settings = Settings()  # Until a server starts. vLLM's batch runner never starts one.


def read_server_args(init_app_state: _Function) -> _Function:
    @functools.wraps(init_app_state)
    def start(*args: Any, **options: Any) -> Any:
        global _settings
        _settings = read_settings(_bound(init_app_state, *args, **options).arguments["args"])
        return init_app_state(*args, **options)  # In most releases, a coroutine for the caller.

    return start


def with_chat_layer(handler: Any) -> Any:
    """The wrappers find vLLM's arguments by name, since releases keep adding some."""
    handler.create_chat_completion = _preparing(handler.create_chat_completion)
    stream, whole = handler.chat_completion_stream_generator, handler.chat_completion_full_generator
    handler.chat_completion_stream_generator = _rendering_stream(stream)
    handler.chat_completion_full_generator = _rendering_response(whole)
    handler.chat_request_class = property(lambda _: chat_request_class())
    handler.count_prompt_tokens = count_prompt_tokens
    return handler


def _preparing(create: _Function) -> _Function:
    @functools.wraps(create)
    async def prepared(self: Any, request: Any, *args: Any, **options: Any) -> Any:
        if _settings.enabled:
            request.messages = without_billing_header(request.messages)
        if history.may_need_rearranging(request, self):
            tokenizer, template = await _tokenizer(self), self.chat_template
            request.messages = history.for_template(request.messages, tokenizer, template)
        if not (request.chat_template or getattr(self, "use_harmony", False)):
            fit_effort(request, self, await _tokenizer(self), _settings)
        _settings.apply_sampling_defaults(request)
        if _settings.max_tokens and not getattr(request, "max_completion_tokens", None):
            request.max_tokens = request.max_tokens or _settings.max_tokens
        if _settings.template_kwargs:
            values = request.chat_template_kwargs or {}
            request.chat_template_kwargs = {**_settings.template_kwargs, **values}
        return await create(self, request, *args, **options)

    return prepared


def _rendering_stream(generate: _Function) -> _Function:
    @functools.wraps(generate)
    def render(self: Any, *args: Any, **options: Any) -> Any:
        call = _bound(generate, self, *args, **options)
        results, context = call.arguments["result_generator"], ChatContext(_settings, call)
        lines = context.run(generate)
        if not context.reads_response:
            return (sse.dump(line) async for line in lines) if context.is_per_choice else lines
        chunks = context.reader.read_stream(lines)
        if anthropic.is_messages_handler(self):  # A keep-alive would end its stream.
            return abort_on_exit(results, render_stream(anthropic.one_event_each(chunks)))
        chunks = kept_alive(chunks, as_events=True)
        return abort_on_exit(results, chunks if wants_events() else render_stream(chunks))

    return render


def _rendering_response(generate: _Function) -> _Function:
    @functools.wraps(generate)
    async def render(self: Any, *args: Any, **options: Any) -> Any:
        context = ChatContext(_settings, _bound(generate, self, *args, **options))
        response = await context.run(generate)
        if not (context.reads_response and hasattr(response, "choices")):
            return response
        chunk = context.reader.read_response(response.model_dump())
        if wants_events():
            return chunk
        body = render_response(chunk)
        if anthropic.is_messages_handler(self):
            anthropic.close_calls(body)
        parts = {name: _with_attributes(body[name]) for name in ("choices", "usage")}
        return _loosened(response.__class__).model_construct(**{**dict(response), **parts})

    return render


def _bound(function: _Function, /, *args: Any, **options: Any) -> inspect.BoundArguments:
    return inspect.signature(function).bind(*args, **options)


async def _tokenizer(handler: Any) -> Any:
    """The renderer has the tokenizer. Up to 0.14 the engine had it, at first by LoRA adapter."""
    if renderer := getattr(handler, "renderer", None):
        return renderer.tokenizer
    get = handler.engine_client.get_tokenizer
    return await (get(None) if inspect.signature(get).parameters else get())


@functools.cache
def _loosened(response: Any) -> Any:
    """The release's response class has no place for some of our fields."""
    loose: dict[str, Any] = {"choices": (list[Any], ...), "usage": (Any, ...)}
    return create_model(response.__name__, __base__=response, **loose)


class _Fields(dict[str, Any]):
    """The handler of Anthropic's API reads a chat's answer by attribute."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.get(name, [] if name == "tool_calls" else None)


def _with_attributes(value: Any) -> Any:
    if isinstance(value, dict):
        return _Fields({key: _with_attributes(item) for key, item in value.items()})
    return list(map(_with_attributes, value)) if isinstance(value, list) else value
