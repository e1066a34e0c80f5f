"""Make the engine emit given tokens, one a step, and record what the head drafts at each.

The drafts therefore come from the very code that serves.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from vllm import SamplingParams


class TeacherForcing:
    def __init__(self, engine: Any, sequences: list[dict[str, Any]]) -> None:
        self._engine = engine
        self._waiting = deque(enumerate(sequences))
        self._running: dict[str, tuple[dict[str, Any], dict[int, list[int]]]] = {}
        engine.output_processor.observers.append(self._record)

    def __bool__(self) -> bool:
        return bool(self._waiting or self._running)

    def step(self) -> Iterator[tuple[dict[str, Any], dict[int, list[int]]]]:
        """The sequences that this step completes, each with its drafts by position."""
        while self._waiting and self._has_room_for(self._waiting[0][1]):
            number, sequence = self._waiting.popleft()
            if len(sequence["tokens"]) - sequence["gen_start"] < 2:
                yield sequence, {}
            else:
                self._start(str(number), sequence)
        for output in self._engine.step():
            if output.finished:
                sequence, drafts = self._running.pop(output.request_id)
                if len(drafts) != len(sequence["tokens"]) - sequence["gen_start"] - 1:
                    cause = getattr(output.metrics, "failure", "The KV cache is too small for it.")
                    raise RuntimeError(f"Sequence {sequence['id']!r} was cut short. {cause}")
                yield sequence, drafts

    def _has_room_for(self, sequence: dict[str, Any]) -> bool:
        """A preempted sequence would get its next token from a prefill, which drafts nothing."""
        cache, scheduler = self._engine.cache_config, self._engine.scheduler_config
        together = [sequence, *(running for running, _ in self._running.values())]
        spare = scheduler.num_lookahead_slots + 3 * cache.block_size
        needed = sum(len(one["tokens"]) + spare for one in together)
        fits = needed <= 0.98 * cache.num_gpu_blocks * cache.block_size
        return not self._running or (fits and len(together) <= scheduler.max_num_seqs)

    def _start(self, name: str, sequence: dict[str, Any]) -> None:
        tokens, start = sequence["tokens"], sequence["gen_start"]

        def force(output_ids: Sequence[int], logits: Any) -> Any:
            logits.fill_(float("-inf"))[tokens[start + len(output_ids)]] = 0
            return logits

        params = SamplingParams(
            max_tokens=len(tokens) - start,
            temperature=0,
            ignore_eos=True,
            detokenize=False,
            logits_processors=[force],
        )
        self._engine.add_request(name, {"prompt_token_ids": tokens[:start]}, params)
        self._running[name] = sequence, {}

    def _record(self, request: Any, round: Any) -> None:
        # The drafts came from the output at P and the token at P + 1, and P + 2 is in by now.
        self._running[request.request_id][1][request.seqs[0].get_len() - 3] = round.drafts
