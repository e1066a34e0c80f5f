"""An id past the embedding table is an index error in the engine, which doesn't survive one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def check_tokens(config: Any, request: Any, prompt: Sequence[int]) -> None:
    if "tokenize" in type(request).__name__.lower():  # These requests never reach the model.
        return
    size = config.get_vocab_size()
    for where, tokens in (
        ("the prompt", prompt),
        ("stop_token_ids", getattr(request, "min_tokens", 0) and request.stop_token_ids),
        ("allowed_token_ids", getattr(request, "allowed_token_ids", None)),
    ):
        for token in (min(tokens), max(tokens)) if tokens else ():
            if not 0 <= token < size:
                raise ValueError(f"Token {token} in {where} is not in the vocabulary of {size}.")
