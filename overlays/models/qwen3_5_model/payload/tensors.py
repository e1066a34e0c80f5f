"""Small helpers for tensors, which the layers and the platform share."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor


def upload(device: torch.device, *arrays: Any, dtype: Any = np.int64) -> list[Tensor]:
    """Send arrays of integers to the device in one copy."""
    parts = [np.asarray(array, dtype=dtype) for array in arrays]
    packed = torch.from_numpy(np.concatenate([part.ravel() for part in parts]))
    pieces = packed.to(device, non_blocking=True).split_with_sizes([part.size for part in parts])
    return [piece if of.ndim == 1 else piece.view(of.shape) for piece, of in zip(pieces, parts)]


def concat(parts: list[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat`, without copying a lone part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


@functools.cache
def future_mask(rows: int, columns: int, device: torch.device) -> Tensor:
    return torch.ones(rows, columns, dtype=torch.bool).triu(1).to(device)
