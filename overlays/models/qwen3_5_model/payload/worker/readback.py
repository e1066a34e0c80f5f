"""Learn whether a step stayed finite, in the same copy that brings its tokens to the host."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from ..model.qwen3_5 import ModelOutput
from .input_batch import InputBatch


class Readback(NamedTuple):
    tokens: list[int]  # In a greedy step: one for each row of logits.
    drafts: list[list[int]]  # With MTP: each decode's.
    failures: dict[int, str]  # A message for each group that overflowed, by index.


def read_back(batch: InputBatch, output: ModelOutput) -> Readback:
    # What is not finite stays so in the residual stream, so the last layer's output tells.
    watched = [next(reversed(output.layer_outputs.values())), output.logits]
    parts = [
        part.sum(1, dtype=torch.float32) if part.dim() > 1 else part
        for part in watched
        if part is not None
    ]
    checked = sum(map(len, parts))
    parts += [ids.flatten() for ids in (output.tokens, output.drafts) if ids is not None]
    numbers = torch.cat(parts).cpu().numpy()

    num_tokens = 0 if output.tokens is None else len(output.tokens)
    tokens, drafted = np.split(numbers[checked:].astype(np.int64), [num_tokens])
    drafts, failures = [], {}
    if output.drafts is not None:
        drafts = drafted.reshape(output.drafts.shape).T.tolist()
    if not np.isfinite(numbers[:checked]).all():
        rows = [*range(len(parts[0])), *batch.step.logits_indices]
        broken = {rows[index] for index in np.flatnonzero(~np.isfinite(numbers[:checked]))}
        for seq in batch.seqs:
            if not broken.isdisjoint(seq.rows):
                own, layers = list(seq.rows), output.layer_outputs.items()
                layer = next((name for name, x in layers if not x[own].isfinite().all()), "lm_head")
                failures[seq.group] = f"The model's values overflowed or became NaN in {layer}."
    return Readback(tokens.tolist(), drafts, failures)
