"""Small operations that several layers use. Each is as few kernel launches as torch allows."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def upload(device: torch.device, *arrays: Any) -> list[Tensor]:
    """Arrays of integers, sent in one copy."""
    parts = [np.asarray(array, dtype=np.int64) for array in arrays]
    packed = torch.from_numpy(np.concatenate([part.ravel() for part in parts]))
    pieces = packed.to(device, non_blocking=True).split_with_sizes([part.size for part in parts])
    return [
        pieces[n] if part.ndim == 1 else pieces[n].view(part.shape) for n, part in enumerate(parts)
    ]


def length(x: Tensor, epsilon: float) -> Tensor:
    """sqrt(sum of squares + epsilon) along the last dimension, in fp32."""
    norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
    return norm.hypot_(_root(epsilon, x.device))


def swiglu(both: Tensor) -> Tensor:
    gate, up = both.chunk(2, -1)
    return functional.silu(gate).mul_(up)


def joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def filler(like: Tensor, rows: int) -> Tensor:
    """Rows of zeros that bring `rows` to a multiple of 8, without which fp16 matmul is slow."""
    return like.new_zeros(-rows % 8, like.shape[1])


@functools.cache
def _root(value: float, device: torch.device) -> Tensor:
    return torch.tensor(value**0.5, dtype=torch.float32, device=device)
