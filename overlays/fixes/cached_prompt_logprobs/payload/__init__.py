"""Give no prefix hit to a prompt whose log-probabilities are wanted.

The block manager's answer is changed, and not one use of it: a kit's scheduler may ask in several
places, and they must agree.
"""

from __future__ import annotations

import functools
from typing import Any, Callable


def marking_scored_prompts(add_seq_group: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(add_seq_group)
    def mark_and_add(scheduler: Any, seq_group: Any, *args: Any, **options: Any) -> None:
        if getattr(seq_group.sampling_params, "prompt_logprobs", None) is not None:
            for sequence in seq_group.get_seqs():
                sequence.needs_prompt_logprobs = True
        add_seq_group(scheduler, seq_group, *args, **options)

    return mark_and_add


def hiding_hits(initialise: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialise)
    def initialise_and_wrap(scheduler: Any, *args: Any, **options: Any) -> None:
        initialise(scheduler, *args, **options)
        find_hits = scheduler.block_manager.get_common_computed_block_ids

        def hits(seqs: list[Any], *args: Any, **options: Any) -> Any:
            is_scored = any(hasattr(sequence, "needs_prompt_logprobs") for sequence in seqs)
            return [] if is_scored else find_hits(seqs, *args, **options)

        scheduler.block_manager.get_common_computed_block_ids = hits

    return initialise_and_wrap
