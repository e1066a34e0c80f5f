"""Bring a step's tokens to the host, and learn whether the step stayed finite."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from ..model.qwen3_5 import ModelOutput
from .input_batch import InputBatch


class Readback(NamedTuple):
    tokens: list[int]  # In a greedy step: one for each row of logits.
    drafts: list[list[int]]  # With MTP: each decode's.
    failures: dict[int, str]  # A message for each group that overflowed, by index.


def read_back(batch: InputBatch, output: ModelOutput) -> Readback:
    tokens = [] if output.tokens is None else output.tokens.tolist()
    drafts = [] if output.drafts is None else output.drafts.T.tolist()
    # What is not finite stays so in the residual stream, so the model's last output tells.
    last, with_logits = next(reversed(output.layer_outputs.values())), batch.step.logits_indices
    broken = _not_finite(output.logits, with_logits) if with_logits else set()
    if len(with_logits) < len(last):
        broken |= _not_finite(last, range(len(last)))

    failures = {}
    for seq in batch.seqs if broken else ():
        if not broken.isdisjoint(seq.rows):
            own, layers = list(seq.rows), output.layer_outputs.items()
            layer = next((name for name, x in layers if not x[own].isfinite().all()), "lm_head")
            failures[seq.group] = f"The model's values overflowed or became NaN in {layer}."
    return Readback(tokens, drafts, failures)


def _not_finite(values: Tensor, rows: Iterable[int]) -> set[int]:
    totals = values.sum(1, dtype=torch.float32) if values.dim() > 1 else values
    return {row for row, total in zip(rows, totals.tolist()) if not math.isfinite(total)}
