"""Confine the failures of the image's grammar libraries to the request that meets them."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Callable

from vllm.logger import init_logger

logger = init_logger(__name__)

_KINDS = ("json", "regex", "choice", "grammar", "json_object")


def contained(build: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(build)
    async def build_or_refuse(guided_params: Any, tokenizer: Any) -> Any:
        # The vendor's code comes here for every request, and would load outlines for nothing.
        if not any(getattr(guided_params, kind) for kind in _KINDS):
            return None
        try:
            processor = await build(guided_params, tokenizer)
        except Exception as error:  # The engine survives only a ValueError.
            raise ValueError(
                f"{guided_params.backend} can't enforce this: {type(error).__name__}: {error}"
            ) from error
        return processor and _Contained(processor, tokenizer.eos_token_id)

    return build_or_refuse


class _Contained:
    """outlines reads a context-free grammar as it goes, and may fail only then."""

    def __init__(self, processor: Any, end_token: int) -> None:
        self._processor = processor
        self._end_token = end_token

    def __call__(self, tokens: Sequence[int], logits: Any) -> Any:
        try:
            return self._processor(tokens, logits)
        except Exception:
            logger.exception("The grammar failed, so this answer ends here")
            logits.fill_(float("-inf"))[self._end_token] = 0
            return logits
