"""Bring a step's drafts to the host, and learn in the same copy whether it stayed finite."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from ..network.model import Result
from .agenda import Agenda, Entry


class Findings(NamedTuple):
    drafts: list[list[int]]  # For each decode. Empty without a drafter.
    failures: dict[int, str]  # By the request's place in the step.


def inspect(agenda: Agenda, result: Result, layers: list[str]) -> Findings:
    # What is not finite stays so in the residual stream, so the last layer tells.
    parts = [result.traces[-1].sum(1, dtype=torch.float32)]
    if result.logits is not None:
        parts.append(result.logits.sum(1, dtype=torch.float32))
    checked = sum(map(len, parts))
    if result.drafts is not None:
        parts.append(result.drafts.flatten().float())
    numbers = torch.cat(parts).cpu().numpy()

    drafts = []
    if result.drafts is not None:
        drafts = numbers[checked:].reshape(result.drafts.shape).T.astype(np.int64).tolist()
    failures = {}
    if not np.isfinite(numbers[:checked]).all():
        rows = [*range(len(parts[0])), *agenda.step.scored]
        broken = {rows[index] for index in np.flatnonzero(~np.isfinite(numbers[:checked]))}
        for entry in agenda.entries:
            if not broken.isdisjoint(entry.rows):
                failures[entry.request] = _explain(entry, result, layers)
    return Findings(drafts, failures)


def _explain(entry: Entry, result: Result, layers: list[str]) -> str:
    rows = slice(entry.rows.start, entry.rows.stop, entry.rows.step)
    finite = [bool(trace[rows].isfinite().all()) for trace in result.traces]
    layer = "lm_head" if all(finite) else layers[finite.index(False)]
    return f"The model's values overflowed or became NaN in {layer}."
