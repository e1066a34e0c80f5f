"""Learn whether a step stayed finite, in the same copy that brings its drafts to the host."""

from __future__ import annotations

import numpy as np
import torch

from ..model.qwen3_5 import ModelOutput
from .input_batch import InputBatch


def drafts_and_failures(
    batch: InputBatch, output: ModelOutput
) -> tuple[list[list[int]], dict[int, str]]:
    """Each decode's drafts, with MTP; and a message for each group that overflowed, by index."""
    # What is not finite stays so in the residual stream, so the last layer's output tells.
    watched = [next(reversed(output.layer_outputs.values())), output.logits]
    parts = [part.sum(1, dtype=torch.float32) for part in watched if part is not None]
    checked = sum(map(len, parts))
    if output.drafts is not None:
        parts.append(output.drafts.flatten().float())
    numbers = torch.cat(parts).cpu().numpy()

    drafts, failures = [], {}
    if output.drafts is not None:
        drafts = numbers[checked:].reshape(output.drafts.shape).T.astype(np.int64).tolist()
    if not np.isfinite(numbers[:checked]).all():
        rows = [*range(len(parts[0])), *batch.step.logits_indices]
        broken = {rows[index] for index in np.flatnonzero(~np.isfinite(numbers[:checked]))}
        for seq in batch.seqs:
            if not broken.isdisjoint(seq.rows):
                own, layers = list(seq.rows), output.layer_outputs.items()
                layer = next((name for name, x in layers if not x[own].isfinite().all()), "lm_head")
                failures[seq.group] = f"The model's values overflowed or became NaN in {layer}."
    return drafts, failures
