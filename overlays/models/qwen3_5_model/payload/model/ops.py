"""Small operations that several layers use. Each is as few kernel launches as torch allows."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .. import platform


def upload(device: torch.device, *arrays: Any) -> list[Tensor]:
    """Send arrays of integers to the device in one copy."""
    parts = [np.asarray(array, dtype=np.int64) for array in arrays]
    packed = torch.from_numpy(np.concatenate([part.ravel() for part in parts]))
    pieces = packed.to(device, non_blocking=True).split_with_sizes([part.size for part in parts])
    return [piece if of.ndim == 1 else piece.view(of.shape) for piece, of in zip(pieces, parts)]


def l2_norm(x: Tensor, epsilon: float) -> Tensor:
    """sqrt(sum of squares + epsilon) along the last dimension, in fp32."""
    norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
    return norm.hypot_(_root(epsilon, x.device))


def silu_and_mul(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, -1)
    return functional.silu(gate).mul_(up)


def concat(parts: list[Tensor], dim: int = 0) -> Tensor:
    """`torch.cat`, without copying a lone part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)


def aligned(size: int) -> int:
    return size + -size % platform.MATMUL_ALIGNMENT


def with_padding(*parts: Tensor) -> list[Tensor]:
    """The parts of a merged weight, and rows of zeros that align their total."""
    rows = sum(map(len, parts))
    return [*parts, parts[0].new_zeros(aligned(rows) - rows, parts[0].shape[1])]


@functools.cache
def future_mask(rows: int, columns: int, device: torch.device) -> Tensor:
    return torch.ones(rows, columns, dtype=torch.bool).triu(1).to(device)


@functools.cache
def _root(value: float, device: torch.device) -> Tensor:
    return torch.tensor(value**0.5, dtype=torch.float32, device=device)
