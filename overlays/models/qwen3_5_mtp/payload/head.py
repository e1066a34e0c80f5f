"""The MTP head: from a token and the hidden state before it, a guess of the token after it.

The head's keys and values for a token are kept at that token's own position. They then depend on
no later token, so prefix caching may share them with the rest of their block. Position 0 has no
hidden state before it, and is never attended to.
"""

from __future__ import annotations

from typing import Any, cast

import torch
from torch import Tensor
from vllm._overlays.qwen3_5_model.model.attention import Attention
from vllm._overlays.qwen3_5_model.model.decoder import Decoder, RMSNorm
from vllm._overlays.qwen3_5_model.model.embedding import VocabParallelEmbedding
from vllm._overlays.qwen3_5_model.model.forward_batch import Caches, ForwardBatch, Positions
from vllm._overlays.qwen3_5_model.model.weights import Weights
from vllm._overlays.qwen3_5_model.step import Decode, Step
from vllm._overlays.qwen3_5_model.tensors import upload

from .rules import FC_WEIGHT, fc_shape


class MTPHead:
    def __init__(
        self, config: Any, weights: Weights, embedding: VocabParallelEmbedding, num_drafts: int
    ) -> None:
        self._embedding, self._num_drafts, hidden = embedding, num_drafts, config.hidden_size
        self._embeds_norm = RMSNorm(config, weights / "pre_fc_norm_embedding")
        self._hidden_norm = RMSNorm(config, weights / "pre_fc_norm_hidden")
        self._fc = weights.linear(weights.whole(FC_WEIGHT, *fc_shape(hidden)))
        kv_layer = config.layer_types.count("full_attention")
        self._decoder = Decoder(config, weights, ["full_attention"], kv_layer)
        self._attention = cast(Attention, next(iter(self._decoder.sublayers.values())))

    def propose(self, step: Step, newest: Tensor, caches: Caches) -> Tensor:
        self._recache_accepted(step.decodes, caches)
        drafts, tokens, hidden = [], newest, None
        for offset in range(self._num_drafts):
            batch = ForwardBatch(caches, step.decodes, [], range(offset, offset + 1), first=1)
            if hidden is None:
                hidden = batch.state_indices.read(caches.states.hidden_state)
            hidden, _ = self._decoder(self._input(self._embedding(tokens), hidden), batch)
            _, tokens = self._embedding.best_tokens(hidden)
            drafts.append(tokens)
        return torch.stack(drafts)

    def update(self, batch: ForwardBatch, embeds: Tensor, hidden: Tensor) -> None:
        """Keep the hidden state in each slot that was written, and cache the prefills' tokens."""
        pool, slots = batch.caches.states.hidden_state, batch.state_indices
        if batch.num_decode_tokens:
            slots.write(pool, batch.decode_rows(hidden).view(*slots.shape, -1))
        for rows, prefill in batch.prefills:
            before = torch.cat([pool[prefill.src_slot, None], hidden[rows]])
            for position, slot in prefill.saves:
                pool[slot] = before[position - prefill.start]
            self._write_kv(embeds[rows], before[:-1], Positions(batch.caches, [], [prefill]))

    def _recache_accepted(self, decodes: list[Decode], caches: Caches) -> None:
        """Accepted drafts were cached from the head's hidden states. Now the model's are known."""
        accepted = [(one, age) for one in decodes for age in range(1, len(one.token_ids))]
        if accepted:
            tokens, src_slots = upload(
                caches.device,
                [one.token_ids[-1 - age] for one, age in accepted],
                [one.src_slot - age for one, age in accepted],
            )
            hidden = caches.states.hidden_state.index_select(0, src_slots)
            positions = Positions(caches, [(one, one.position - age) for one, age in accepted])
            self._write_kv(self._embedding(tokens), hidden, positions)

    def _write_kv(self, embeds: Tensor, hidden: Tensor, positions: Positions) -> None:
        """The head has one layer, so its keys and values need neither attention nor the MLP."""
        self._attention.write_kv(self._decoder.norms[0](self._input(embeds, hidden)), positions)

    def _input(self, embeds: Tensor, hidden: Tensor) -> Tensor:
        return self._fc(torch.cat([self._embeds_norm(embeds), self._hidden_norm(hidden)], 1))
