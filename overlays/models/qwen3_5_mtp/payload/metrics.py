"""Count drafts under the names that current vLLM uses, and under this tree's own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from prometheus_client import Counter

if TYPE_CHECKING:
    from vllm.engine.metrics import PrometheusStatLogger


class SpecDecodeMetrics:
    def __init__(self, logger: PrometheusStatLogger, count: int) -> None:
        labels, theirs = logger.labels, logger.metrics
        self._drafted = theirs.counter_spec_decode_num_draft_tokens.labels(**labels)
        self._accepted = theirs.counter_spec_decode_num_accepted_tokens.labels(**labels)
        self._emitted = theirs.counter_spec_decode_num_emitted_tokens.labels(**labels)
        self._rounds = Counter(
            "vllm:spec_decode_num_drafts", "Rounds in which drafts were checked.", list(labels)
        ).labels(**labels)
        by_position = Counter(
            "vllm:spec_decode_num_accepted_tokens_per_pos",
            "Accepted drafts, by their place in the round.",
            [*labels, "position"],
        )
        self._positions = [by_position.labels(**labels, position=n) for n in range(count)]

    def __call__(self, request: Any, round: Any) -> None:
        if round.accepted is None:
            return
        accepted = len(round.accepted)
        self._rounds.inc()
        self._drafted.inc(len(round.drafts))
        self._accepted.inc(accepted)
        self._emitted.inc(accepted + 1)
        for position in self._positions[:accepted]:
            position.inc()
