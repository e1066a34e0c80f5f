"""Qwen3.5 and 3.6, dense or with experts, for text."""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from .batch import Batch, Memory
from .checkpoint import Weights
from .stack import Stack
from .step import Step
from .tensors import joined, upload
from .vocabulary import Vocabulary


class Drafter(Protocol):
    count: int  # Of drafts for each decode.

    def draft(self, step: Step, newest: Tensor, memory: Memory) -> Tensor:
        """[draft, decode]: guesses of what follows each decode's newest token."""

    def follow(self, batch: Batch, hidden: Tensor, memory: Memory) -> None:
        """Take note of the model's output."""


class Result(NamedTuple):
    logits: Tensor | None  # Of the scored rows, if there are any, on the first rank.
    drafts: Tensor | None
    traces: list[Tensor]  # Of each of the stack's parts.


class Qwen3_5Model:
    def __init__(self, config: Any, weights: Weights) -> None:
        self.vocabulary = Vocabulary(config, weights)
        self.stack = Stack(config, weights, config.layer_types, cache_layer=0)
        self.drafter: Drafter | None = None

    def __call__(self, step: Step, memory: Memory) -> Result:
        newest, prompts, scored = upload(
            memory.device,
            [decode.tokens[-1] for decode in step.decodes],
            [token for chunk in step.chunks for token in chunk.tokens],
            step.scored,
        )
        drafts, width, tokens = None, 1, [newest]
        if self.drafter and step.decodes:
            drafts = self.drafter.draft(step, newest, memory)
            width += len(drafts)
            tokens.append(drafts.flatten())
        if step.chunks:
            tokens.append(prompts)

        batch = Batch(memory, step.decodes, step.chunks, range(width))
        hidden, traces = self.stack(self.vocabulary.embed(joined(tokens)), batch)
        if self.drafter:
            self.drafter.follow(batch, hidden, memory)
        if not step.scored:
            return Result(None, drafts, traces)
        return Result(self.vocabulary.logits(torch.index_select(hidden, 0, scored)), drafts, traces)
