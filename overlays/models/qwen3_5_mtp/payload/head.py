"""The MTP head: from a token and the model's output before it, a guess of the token after it.

Its keys and values for a token are kept at that token's own position. They then depend on no
later token, so prefix caching may share them with the rest of their block. Position 0 has no
output before it, and is never attended to.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from vllm._overlays.qwen3_5_model.network.batch import Batch, Memory, Places, places_of
from vllm._overlays.qwen3_5_model.network.stack import Norm, Stack
from vllm._overlays.qwen3_5_model.network.tensors import upload
from vllm.distributed import broadcast_tensor_dict


class Head:
    def __init__(self, config: Any, weights: Any, vocabulary: Any, count: int) -> None:
        self.count, self._vocabulary = count, vocabulary
        hidden = config.hidden_size
        self._token_norm = Norm(config, weights / "pre_fc_norm_embedding")
        self._hidden_norm = Norm(config, weights / "pre_fc_norm_hidden")
        self._project = weights.load(weights.stored("fc.weight", hidden, 2 * hidden))
        cache_layer = config.layer_types.count("full_attention")
        self._stack = Stack(config, weights, ["full_attention"], cache_layer)

    def draft(self, step: Any, newest: Tensor, memory: Memory) -> Tensor:
        self._catch_up(step.decodes, memory)
        drafts, tokens, hidden = [], newest, None
        for offset in range(self.count):
            batch = Batch(memory, step.decodes, [], range(offset, offset + 1), first=1)
            if hidden is None:
                hidden = batch.slots.read(memory.states.hidden)
            hidden, _ = self._stack(self._input(tokens, hidden), batch)
            logits = self._vocabulary.logits(hidden)
            best = None if logits is None else logits.argmax(1)
            tokens = broadcast_tensor_dict({"drafts": best}, src=0)["drafts"]
            drafts.append(tokens)
        return torch.stack(drafts)

    def follow(self, batch: Batch, hidden: Tensor, memory: Memory) -> None:
        """Keep the model's output with each state, and fill the cache for the prompts."""
        outputs, block_size = memory.states.hidden, memory.cache.geometry.block_size
        if batch.decodes:
            batch.slots.write(outputs, batch.decoding(hidden).view(*batch.slots.shape, -1))
        for chunk, rows in batch.chunks:
            before = torch.cat([outputs[chunk.source, None], hidden[rows]])
            for position, slot in chunk.saves:
                outputs[slot] = before[position - chunk.start]
            [tokens] = upload(memory.device, chunk.tokens)
            self._remember(
                tokens, before[:-1], Places(memory, *places_of(chunk, block_size)), memory
            )

    def _catch_up(self, decodes: list[Any], memory: Memory) -> None:
        """Accepted drafts were cached from the head's own output. Now the model's is known."""
        size = memory.cache.geometry.block_size
        accepted = [
            (
                decode.tokens[-1 - age],
                decode.source - age,
                position,
                decode.blocks[position // size],
            )
            for decode in decodes
            for age in range(1, len(decode.tokens))
            for position in [decode.position - age]
        ]
        if accepted:
            ids, slots, positions, blocks = np.array(accepted).T
            tokens, sources = upload(memory.device, ids, slots)
            hidden = memory.states.hidden.index_select(0, sources)
            self._remember(tokens, hidden, Places(memory, positions, blocks), memory)

    def _remember(self, tokens: Tensor, hidden: Tensor, places: Places, memory: Memory) -> None:
        """With one layer, keys and values need neither attention nor the feed-forward part."""
        normed = self._stack.norms[0](self._input(tokens, hidden))
        self._stack.parts[0].remember(normed, places, memory.cache)

    def _input(self, tokens: Tensor, hidden: Tensor) -> Tensor:
        embedded = self._token_norm(self._vocabulary.embed(tokens))
        return functional.linear(torch.cat([embedded, self._hidden_norm(hidden)], 1), self._project)
