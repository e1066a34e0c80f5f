"""An operation's inputs: the same values for the card and for the CPU."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

HALF, FLOAT = (torch.float16,), (torch.float32,)
BOTH = HALF + FLOAT


class Inputs:
    def __init__(self, device: str, dtype: torch.dtype, rounded_to: torch.dtype) -> None:
        """The CPU computes in fp32, on values that were rounded as the card's were."""
        self.device, self.dtype, self._rounded_to = device, dtype, rounded_to
        self._random = torch.Generator().manual_seed(0)

    def __call__(self, *shape: int, scale: float = 1) -> Tensor:
        return self.of(torch.randn(shape, generator=self._random) * scale)

    def of(self, values: Tensor) -> Tensor:
        return values.to(self._rounded_to).to(self.dtype).to(self.device)

    def positive(self, *shape: int) -> Tensor:
        return self.of(torch.rand(shape, generator=self._random) + 0.5)

    def distinct(self, rows: int, size: int) -> Tensor:
        """Rows without a tie, so that their order is certain. fp16 allows up to 2,048 columns."""
        return self.of(self._shuffled(rows, size) / 64)

    def ids(self, below: int, *shape: int) -> Tensor:
        """No row holds an index twice."""
        rows = self._shuffled(*shape[:-1], below)
        return rows[..., : shape[-1]].contiguous().to(self.device)

    def mask(self, *shape: int) -> Tensor:
        return (torch.rand(shape, generator=self._random) < 0.5).to(self.device)

    def words(self, *shape: int) -> Tensor:
        """int64 with all of its bits in use, as in a view of fp16 values."""
        return torch.randint(-(2**63), 2**63 - 1, shape, generator=self._random).to(self.device)

    def _shuffled(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._random).argsort()


class Operation(NamedTuple):
    name: str
    dtypes: tuple[torch.dtype, ...]
    run: Callable[[Inputs], Any]  # Gives a tensor, or several.
    plain: Callable[[Inputs], Any] | None = None  # What the CPU runs, if it can't do the same.
    optional: bool = False  # Whether the model has another form to fall back on.
