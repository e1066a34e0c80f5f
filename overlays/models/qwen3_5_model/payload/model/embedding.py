"""The token embeddings and the LM head. Each rank holds an equal shard of the vocabulary."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from vllm.distributed import get_tp_group

from .linear import Linear
from .weights import Weights


class VocabParallelEmbedding:
    def __init__(self, config: Any, weights: Weights) -> None:
        self._group, self._vocab_size = get_tp_group(), config.vocab_size
        self._shard_size = size = -(-self._vocab_size // self._group.world_size)
        self._first = size * self._group.rank_in_group

        def padded_shard(name: str) -> Tensor:
            """This rank's rows between rows of zeros, on which the other ranks' tokens land."""
            whole = weights.whole(name, self._vocab_size, config.hidden_size)
            own = whole[self._first : self._first + size]
            zeros = whole.new_zeros(1 + size - len(own), config.hidden_size)
            return weights.load(zeros[:1], own, zeros)

        self._padded = padded_shard("embed_tokens.weight")
        self._own = self._padded[1:-1]
        is_tied = config.tie_word_embeddings
        self._lm_head = Linear(self._own if is_tied else padded_shard("lm_head.weight")[1:-1])

    def __call__(self, input_ids: Tensor) -> Tensor:
        if self._group.world_size == 1:
            return self._own.index_select(0, input_ids)
        rows = (input_ids + (1 - self._first)).clamp_(0, self._shard_size + 1)
        return self._group.all_reduce(self._padded.index_select(0, rows))

    def compute_logits(self, hidden: Tensor) -> Tensor | None:
        """Only rank 0 gets the logits."""
        logits = self._group.gather(self._lm_head(hidden))
        return None if logits is None else logits[:, : self._vocab_size]
