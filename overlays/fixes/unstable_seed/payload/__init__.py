"""Make a seeded request's random numbers depend only on its seed and its place in the answer.

The sampler draws for every request as many samples as the largest `n` in the batch needs, gives
rows to unfinished prompts that have none, and starts a generator anew after a preemption.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Callable

from torch import Tensor, long

if TYPE_CHECKING:
    from vllm.model_executor.sampling_metadata import SequenceGroupToSample


def drawing_apart(multinomial: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(multinomial)
    def draw(
        probs: Tensor,
        num_samples: int,
        seq_groups: list[SequenceGroupToSample] | None = None,
        *args: Any,
        **options: Any,
    ) -> Tensor:
        if seq_groups is None:  # No seeds.
            return multinomial(probs, num_samples, seq_groups, *args, **options)
        samples = probs.new_zeros((len(probs), num_samples), dtype=long)
        start = 0
        for group in seq_groups:
            if group.sample_indices:
                _seed_for_this_token(group)
                rows = slice(start, start + len(group.sample_indices))
                count = group.sampling_params.n if group.is_prompt else 1
                samples[rows, :count] = multinomial(probs[rows], count, [group], *args, **options)
                start = rows.stop
        return samples

    return draw


def _seed_for_this_token(group: SequenceGroupToSample) -> None:
    position = len(group.seq_data[group.seq_ids[0]].output_token_ids_array)
    seed = hash((group.sampling_params.seed, position)) % 2**63
    # With --num-scheduler-steps, the position is stale for some steps. Their generator draws on.
    if group.generator.initial_seed() != seed:
        group.generator.manual_seed(seed)
