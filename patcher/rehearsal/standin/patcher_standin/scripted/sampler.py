"""Which token comes next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

UNSCRIPTED = "No line of the script matches this prompt."
# The log-probability of every token but the script's.
IMPOSSIBLE = -9999.0


class ScriptedSampler:
    def __init__(self, model_config: Any, replies: list[dict[str, str]]) -> None:
        from ..script import Script

        self._script = Script(model_config, [*replies, {"when": "", "say": UNSCRIPTED}])

    def next_token(self, prompt: Sequence[int], generated: int, params: Any) -> int:
        """The script's next token. A reply that may not end yet starts again."""
        *reply, end = self._script.tokens_for(tuple(prompt))
        if not reply or (generated >= max(len(reply), params.min_tokens) and not params.ignore_eos):
            return end
        return reply[generated % len(reply)]


def top_logprobs(token: int, others: int) -> dict[int, float]:
    """Log-probabilities of the likeliest tokens, in order. The script is certain."""
    rest = [other for other in range(others + 1) if other != token][: max(others - 1, 0)]
    return {token: 0.0, **dict.fromkeys(rest, IMPOSSIBLE)}
