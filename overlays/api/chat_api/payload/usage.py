"""Keep a request's tokens as they come from the engine, to count those of its reasoning."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from .events import Chunk, Json, Usage

if TYPE_CHECKING:
    from vllm.outputs import RequestOutput


def token_counts(prompt: int, completion: int) -> Json:
    total = prompt + completion
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total}


class TokenCounter:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._token_ids: dict[int, list[int]] = defaultdict(list)
        self.choices_with_reasoning: set[int] = set()

    async def watch(self, results: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """A stream's results each hold the new tokens, and a whole answer has one result."""
        async for result in results:
            self._add(result)
            yield result

    def with_total(self, chunk: Chunk) -> Chunk:
        """Complete the tree's `usage` in the chunk, and add its event."""
        usage = chunk.extras["usage"] = self._total(chunk.extras["usage"])
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        reasoning = usage["completion_tokens_details"].get("reasoning_tokens") or 0
        chunk.events.append(
            Usage(usage["prompt_tokens"], usage["completion_tokens"], cached, reasoning)
        )
        return chunk

    def _total(self, usage: Json) -> Json:
        count = sum(self._reasoning_length(self._token_ids[n]) for n in self.choices_with_reasoning)
        details = usage.get("completion_tokens_details")
        if self.choices_with_reasoning or not details:
            details = {**(details or {}), "reasoning_tokens": count}
        return {**usage, "completion_tokens_details": details}

    def _add(self, result: RequestOutput) -> None:
        for output in result.outputs:
            self._token_ids[output.index] += output.token_ids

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
