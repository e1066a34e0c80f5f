"""Hooks on the two functions that turn a chat's messages into its prompt.

Every handler calls those, even a kit's that first changes the messages or tokenizes by itself.
"""

from __future__ import annotations

import asyncio
import contextvars
import functools
from collections.abc import Generator
from typing import Any, Callable

from .. import history
from . import thread_pool

# The ChatRequest that the tree's handler is serving, if any.
current_request: contextvars.ContextVar[Any] = contextvars.ContextVar("request", default=None)


def wrap_message_parsing(parse: Callable[..., Any]) -> Callable[..., Any]:
    """`parse` returns the conversation, and a coroutine that fetches its images."""

    @functools.wraps(parse)
    def check_and_parse(messages: Any, model_config: Any, *args: Any, **options: Any) -> Any:
        def work() -> Any:
            if current_request.get() and not model_config.is_multimodal_model:
                history.refuse_media(messages)
            parts = parse(messages, model_config, *args, **options)
            if not thread_pool.may_restart():
                return parts
            return tuple(_Reusable(part) if asyncio.iscoroutine(part) else part for part in parts)

        return thread_pool.step("parse", work)

    return check_and_parse


def wrap_chat_template(render: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(render)
    def render_and_read(*args: Any, **options: Any) -> Any:
        prompt = thread_pool.step("render", lambda: render(*args, **options))
        if (request := current_request.get()) and isinstance(prompt, str):
            request._context.read_prompt(prompt)
        return prompt

    return render_and_read


class _Reusable:
    """A coroutine that the handler can await again after each restart."""

    def __init__(self, coroutine: Any) -> None:
        self._work = coroutine

    def __await__(self) -> Generator[Any, None, Any]:
        self._work = asyncio.ensure_future(self._work)
        return (yield from self._work.__await__())
