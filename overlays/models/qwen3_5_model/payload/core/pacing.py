"""How many tokens of which prompts a step computes, so that no prompt starves other requests.

- While any sequence decodes, a step holds about `_SLICE_MS` of prefill at most.
- Steps that only decode then get as much time as the prefill took, and no more.
- A much shorter prompt may overtake the oldest, but never in two prefill steps running.

Times are estimated from counts of tokens, so the same requests always give the same steps.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

# Rough prices for Qwen3.6-35B-A3B on four cards. Only their ratios decide the shares.
_PREFILL_STEP_MS, _PREFILL_TOKEN_MS = 60, 0.28
_DOUBLING_DEPTH = 100_000  # The position at which attention doubles the price of a prompt's token.
_DECODE_STEP_MS, _DECODE_ROW_MS, _CONTEXT_TOKEN_MS = 25, 7, 0.0002

_SLICE_MS = 600  # Ten times a step's own price, so that little is lost by slicing.
_CREDIT_MS = 250  # Prefill may be this far ahead, so that a burst of short prompts needn't wait.
_GRAIN = 64  # A slice is a whole number of the delta rule's chunks.
_MUCH_SHORTER = 4  # Prompts of like length often share a prefix, which the first should compute.

_Prompt = TypeVar("_Prompt")


class Pacer:
    def __init__(self, token_budget: int, block_size: int, decode_len: int) -> None:
        self._token_budget, self._block_size = token_budget, block_size
        self._decode_len = decode_len
        self._debt_ms = 0.0  # How much longer prompts have run than the decodes beside them.
        self._has_overtaken = False
        self._tokens_left, self._ms_left = 0, 0.0  # For this step's prompts.
        self._is_shared = False

    def begin_step(self, contexts: Sequence[int], *, has_prompts: bool) -> None:
        """`contexts` has the length of each sequence that decodes in this step."""
        self._tokens_left, self._ms_left = self._token_budget - len(contexts), _SLICE_MS
        self._is_shared = bool(contexts)
        if not contexts:
            self._debt_ms = 0
        elif has_prompts and self._debt_ms <= _CREDIT_MS:
            self._debt_ms += _PREFILL_STEP_MS
        else:
            self._tokens_left = 0
            self._debt_ms = max(self._debt_ms - self._decode_ms(contexts), 0)

    @property
    def has_room(self) -> bool:
        return self._tokens_left > 0 and self._ms_left > 0

    def order(self, remaining: Mapping[_Prompt, int]) -> list[_Prompt]:
        """Whose turn it is. `remaining` has the tokens that each prompt lacks, the oldest first."""
        oldest = next(iter(remaining.values()))
        short = [prompt for prompt, count in remaining.items() if count * _MUCH_SHORTER <= oldest]
        self._has_overtaken = bool(short) and oldest > self._tokens_left and not self._has_overtaken
        return sorted(short, key=remaining.__getitem__) if self._has_overtaken else list(remaining)

    def take(self, start: int, stop: int) -> int:
        """Give room to a prompt that wants to go from `start` to `stop`. Returns where it ends."""
        room, price = self._tokens_left, _PREFILL_TOKEN_MS * (1 + start / _DOUBLING_DEPTH)
        if self._is_shared:
            room = min(room, max(int(self._ms_left / price) // _GRAIN, 1) * _GRAIN)
        if stop - start <= room:
            end = stop
            self._tokens_left -= end - start
        else:
            end = self._cut(start, start + room)
            self._tokens_left = 0
        if self._is_shared:
            self._ms_left -= (end - start) * price
            self._debt_ms += (end - start) * price
        return end

    def _cut(self, start: int, limit: int) -> int:
        """States are saved only at the end of a block, and the card is slow at odd sizes."""
        ends = (limit // unit * unit for unit in (self._block_size, 2))
        return next((end for end in ends if end > start), limit)

    def _decode_ms(self, contexts: Sequence[int]) -> float:
        rows = len(contexts) * self._decode_len
        return _DECODE_STEP_MS + rows * _DECODE_ROW_MS + sum(contexts) * _CONTEXT_TOKEN_MS
