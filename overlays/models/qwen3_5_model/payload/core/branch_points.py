"""Where a later prompt is likely to diverge from a given one. States are saved there.

Qwen's templates rewrite the past: once the user speaks again, the assistant's turns since the
last question lose their reasoning. So a later prompt shares the given one
- up to the end of the system message, if it is another conversation;
- up to the first turn after the last question, if the user has spoken again;
- up to the last turn at least, if it brings a tool's result.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

_HEADER = 32  # Tokens that are enough to tell a turn's role, or to hold a generation prompt.


class BranchPoints:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        im_start = tokenizer.encode("<|im_start|>", add_special_tokens=False) if tokenizer else []
        self._im_start = im_start[0] if len(im_start) == 1 else None

    def __call__(self, prompt: Sequence[int]) -> set[int]:
        turns: list[int] = []
        with contextlib.suppress(ValueError):
            while self._im_start is not None:
                turns.append(prompt.index(self._im_start, turns[-1] + 1 if turns else 0))
        has_generation_prompt = turns and len(prompt) - turns[-1] <= _HEADER
        points = {turns[-1] if has_generation_prompt else len(prompt) - 1, *turns[1:2]}
        for index in reversed(range(len(turns) - 1)):
            header = self._tokenizer.decode(prompt[turns[index] + 1 : turns[index] + _HEADER])
            if header.startswith("user") and not header.startswith("user\n<tool_response>"):
                return {*points, turns[index + 1]}
        return points
