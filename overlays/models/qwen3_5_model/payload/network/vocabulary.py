"""From tokens to vectors and back. Each rank holds an equal stretch of the vocabulary."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.nn import functional
from vllm.distributed import get_tp_group

from .checkpoint import Weights


class Vocabulary:
    def __init__(self, config: Any, weights: Weights) -> None:
        self._group, self._size = get_tp_group(), config.vocab_size
        self._share = -(-self._size // self._group.world_size)
        self._first = self._share * self._group.rank_in_group

        def stretch(name: str) -> Tensor:
            """Between rows of zeros, on which the other ranks' tokens land."""
            whole = weights.stored(name, self._size, config.hidden_size)
            own = whole[self._first : self._first + self._share]
            zeros = whole.new_zeros(1 + self._share - len(own), config.hidden_size)
            return weights.load(zeros[:1], own, zeros)

        self._inputs = stretch("embed_tokens.weight")
        self._own = self._inputs[1:-1]
        self._outputs = self._own if config.tie_word_embeddings else stretch("lm_head.weight")[1:-1]

    def embed(self, tokens: Tensor) -> Tensor:
        if self._group.world_size == 1:
            return self._own.index_select(0, tokens)
        rows = (tokens + (1 - self._first)).clamp_(0, self._share + 1)
        return self._group.all_reduce(self._inputs.index_select(0, rows))

    def logits(self, hidden: Tensor) -> Tensor | None:
        """None on all ranks but the first."""
        logits = self._group.gather(functional.linear(hidden, self._outputs))
        return None if logits is None else logits[:, : self._size]
