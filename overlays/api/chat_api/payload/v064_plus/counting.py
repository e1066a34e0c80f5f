"""Count a chat's tokens by serving it up to the engine. /tokenize long knew nothing of tools."""

from __future__ import annotations

import copy
from typing import Any, NoReturn


async def count_prompt_tokens(handler: Any, request: Any) -> Any:
    """The number, or an ErrorResponse."""
    handler = copy.copy(handler)
    handler.engine_client = _CountingEngine(handler.engine_client)
    request.max_tokens = 1
    try:
        return await handler.create_chat_completion(request, None)
    except _Counted as end:
        return end.args[0]


class _Counted(BaseException):
    """Leaves the handler with the count. It would make a 400 of an Exception."""


class _CountingEngine:
    def __init__(self, engine: Any) -> None:
        self._engine = engine

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def generate(self, prompt: Any, *_: Any, **__: Any) -> NoReturn:
        tokens = prompt["prompt_token_ids"] if isinstance(prompt, dict) else prompt.prompt_token_ids
        raise _Counted(len(tokens))
