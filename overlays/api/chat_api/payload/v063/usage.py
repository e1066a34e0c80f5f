"""Count a request's tokens from the engine's own outputs."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Callable

from ..usage import TokenCounter

if TYPE_CHECKING:
    from vllm.outputs import RequestOutput


def record_cached_tokens(schedule: Callable[..., Any]) -> Callable[..., Any]:
    """For the scheduler. A request's metrics go out with each of its outputs."""

    @functools.wraps(schedule)
    def schedule_and_note(scheduler: Any, *args: Any, **options: Any) -> Any:
        step = schedule(scheduler, *args, **options)
        for index, metadata in enumerate(step[0]):
            metrics = step[1].scheduled_seq_groups[index].seq_group.metrics
            if not hasattr(metrics, "cached_tokens"):
                blocks = len(metadata.computed_block_nums or ())
                metrics.cached_tokens = blocks * scheduler.cache_config.block_size
        return step

    return schedule_and_note


class V063TokenCounter(TokenCounter):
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
        """The vendor's counts are wrong for several choices, so only its other fields are kept."""
        from vllm.entrypoints.openai.protocol import UsageInfo  # The scheduler imports this file.

        ours = {**self.so_far(), "prompt_tokens_details": {"cached_tokens": self._cached}}
        total = super().final({**usage, **ours}, reasoned)
        if "reasoning_tokens" in UsageInfo.model_fields:  # Where some kits' clients read it.
            total["reasoning_tokens"] = total["completion_tokens_details"].get("reasoning_tokens")
        return total

    def _note(self, result: RequestOutput) -> None:
        super()._note(result)
        self._prompt = len(result.prompt_token_ids or ()) or self._prompt
        self._cached = getattr(result.metrics, "cached_tokens", 0)
