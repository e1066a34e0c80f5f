"""Keep a request's tokens as they come from the engine, to count those of its reasoning."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Collection
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vllm.outputs import RequestOutput


class TokenCounter:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._choices: dict[int, list[int]] = defaultdict(list)

    async def counting(self, results: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """A stream's results each hold the new tokens, and a whole answer has one result."""
        async for result in results:
            self._note(result)
            yield result

    def final(self, usage: dict[str, Any], reasoned: Collection[int]) -> dict[str, Any]:
        """`usage` is the vendor's, and `reasoned` has the choices that had any reasoning."""
        count = sum(self._reasoning_length(self._choices[index]) for index in reasoned)
        details = usage.get("completion_tokens_details")
        if reasoned or not details:
            details = {**(details or {}), "reasoning_tokens": count}
        return {**usage, "completion_tokens_details": details}

    def _note(self, result: RequestOutput) -> None:
        for output in result.outputs:
            self._choices[output.index] += output.token_ids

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
