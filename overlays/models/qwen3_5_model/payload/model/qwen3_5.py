"""Qwen3.5 and 3.6, dense or with experts."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

from torch import Tensor

from ..step import Step
from ..tensors import concat, upload
from .decoder import Decoder
from .embedding import VocabParallelEmbedding
from .forward_batch import Caches, ForwardBatch
from .image_embedding import ImageEmbedding
from .weights import Weights


class Drafter(Protocol):
    def propose(self, step: Step, newest: Tensor, caches: Caches) -> Tensor:
        """[draft, decode]: guesses of what follows each decode's newest token."""

    def update(self, batch: ForwardBatch, embeds: Tensor, hidden: Tensor) -> None:
        """Take note of the model's input embeddings and hidden states, for later drafts."""


class ModelOutput(NamedTuple):
    logits: Tensor | None  # Of `Step.logits_indices`. In a greedy step, only each row's largest.
    tokens: Tensor | None  # In a greedy step: those that the logits belong to.
    drafts: Tensor | None
    layer_outputs: dict[str, Tensor]  # By name, to tell where a row stopped being finite.


class Qwen3_5Model:
    def __init__(self, config: Any, weights: Weights) -> None:
        self.embedding = VocabParallelEmbedding(config, weights)
        self.decoder = Decoder(config, weights, config.layer_types)
        self.drafter: Drafter | None = None
        self.images: ImageEmbedding | None = None

    def forward(self, step: Step, caches: Caches) -> ModelOutput:
        newest, prompts, logits_indices = upload(
            caches.device,
            [decode.token_ids[-1] for decode in step.decodes],
            [token for prefill in step.prefills for token in prefill.token_ids],
            step.logits_indices,
        )
        drafts, decode_len, input_ids = None, 1, [newest]
        if self.drafter and step.decodes:
            drafts = self.drafter.propose(step, newest, caches)
            decode_len += len(drafts)
            input_ids.append(drafts.flatten())
        if step.prefills:
            input_ids.append(prompts)

        batch = ForwardBatch(caches, step.decodes, step.prefills, range(decode_len))
        embeds = self.embedding(concat(input_ids))
        if self.images:
            for rows, prefill in batch.prefills:
                self.images.fill(embeds[rows], prefill)
        # The decoder overwrites its input, and a drafter reads the prefills' embeddings later.
        residual = embeds.clone() if self.drafter and step.prefills else embeds
        hidden, layer_outputs = self.decoder(residual, batch)
        if self.drafter:
            self.drafter.update(batch, embeds, hidden)
        if not step.logits_indices:
            return ModelOutput(None, None, drafts, layer_outputs)
        if step.logits_indices != list(range(len(hidden))):
            hidden = hidden.index_select(0, logits_indices)
        if step.is_greedy:
            return ModelOutput(*self.embedding.best_tokens(hidden), drafts, layer_outputs)
        return ModelOutput(self.embedding.compute_logits(hidden), None, drafts, layer_outputs)
