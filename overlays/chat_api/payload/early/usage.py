"""Count a request's tokens from the engine's own outputs."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ..tokens import Tokens


def note_cache_hit(group: Any, blocks: list[int], cache_config: Any) -> None:
    """In the scheduler. A request's metrics go out with each of its outputs."""
    if not hasattr(group.metrics, "cached_tokens"):
        group.metrics.cached_tokens = len(blocks) * cache_config.block_size


class Usage(Tokens):
    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer)
        self._prompt = 0
        self._cached = 0

    def so_far(self) -> dict[str, Any]:
        completion = sum(map(len, self._choices.values()))
        return {
            "prompt_tokens": self._prompt,
            "completion_tokens": completion,
            "total_tokens": self._prompt + completion,
        }

    def final(self, usage: dict[str, Any], reasoned: Collection[int]) -> dict[str, Any]:
        """The vendor's counts are wrong for several choices, so none of them is kept."""
        ours = {**self.so_far(), "prompt_tokens_details": {"cached_tokens": self._cached}}
        return super().final(ours, reasoned)

    def _note(self, result: Any) -> None:
        super()._note(result)
        self._prompt = len(result.prompt_token_ids or ()) or self._prompt
        self._cached = getattr(result.metrics, "cached_tokens", 0)
