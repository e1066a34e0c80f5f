"""Our steps in the making of a chat's prompt.

They hook what every handler calls, since a kit's may first mend the messages or tokenize by itself.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any, Callable

from .. import history

_request: contextvars.ContextVar[Any] = contextvars.ContextVar("request", default=None)
current_request = _request.get  # The chat that the tree's handler is serving, if any.


@contextlib.contextmanager
def handling(request: Any) -> Iterator[None]:
    token = _request.set(request)
    try:
        yield
    finally:
        _request.reset(token)


def refuse_unsupported_media(parse: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(parse)
    def parse_text(messages: Any, model_config: Any, *args: Any, **options: Any) -> Any:
        if current_request() and not model_config.is_multimodal_model:
            history.refuse_media(messages)
        return parse(messages, model_config, *args, **options)

    return parse_text


def note_rendered_prompt(render: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(render)
    def render_and_read(*args: Any, **options: Any) -> Any:
        prompt, request = render(*args, **options), current_request()
        if request and isinstance(prompt, str):
            request._context.read_prompt(prompt)
        return prompt

    return render_and_read
