"""Count a request's tokens from the engine's own outputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from typing import Any


def note_cache_hit(group: Any, blocks: list[int], cache_config: Any) -> None:
    """In the scheduler. A request's metrics go out with each of its outputs."""
    if not hasattr(group.metrics, "cached_tokens"):
        group.metrics.cached_tokens = len(blocks) * cache_config.block_size


class Usage:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._prompt = 0
        self._cached = 0
        self._choices: dict[int, list[int]] = defaultdict(list)

    async def counting(self, results: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """A stream's results each hold the new tokens, and a whole answer has one result."""
        async for result in results:
            self._prompt = len(result.prompt_token_ids or ()) or self._prompt
            self._cached = getattr(result.metrics, "cached_tokens", 0)
            for output in result.outputs:
                self._choices[output.index] += output.token_ids
            yield result

    def so_far(self) -> dict[str, Any]:
        completion = sum(map(len, self._choices.values()))
        return {
            "prompt_tokens": self._prompt,
            "completion_tokens": completion,
            "total_tokens": self._prompt + completion,
        }

    def final(self, reasoned: Collection[int]) -> dict[str, Any]:
        """`reasoned`: the choices that had any reasoning."""
        reasoning = sum(self._reasoning_length(self._choices[index]) for index in reasoned)
        return {
            **self.so_far(),
            "prompt_tokens_details": {"cached_tokens": self._cached},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }

    def _reasoning_length(self, tokens: list[int]) -> int:
        """The tokens before the one that completes `</think>`, by bisection."""
        low, high = 0, len(tokens)
        while low < high:
            middle = (low + high) // 2
            if "</think>" in self._tokenizer.decode(tokens[: middle + 1]):
                high = middle
            else:
                low = middle + 1
        return low
