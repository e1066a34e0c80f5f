"""The layer through which every matmul with a weight goes."""

from __future__ import annotations

import torch
from torch import Tensor

from .. import platform


class Linear:
    """A weight is [out, in], or with `transposed` [in, out]. A batch has a dimension in front."""

    def __init__(self, weight: Tensor, *, transposed: bool = False) -> None:
        self._weight, self._transposed = weight, transposed

    def __call__(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        """x is [token, in]. For a batch it is [weight, token, in], and `out` may be given."""
        weight = self._weight
        if weight.dim() == 3:
            return torch.bmm(x, weight if self._transposed else weight.mT, out=out)
        return platform.matmul(x, weight) if self._transposed else platform.linear(x, weight)


def with_padding(*parts: Tensor) -> list[Tensor]:
    """The parts of a merged weight, and rows of zeros that align their total."""
    rows = sum(map(len, parts))
    return [*parts, parts[0].new_zeros(platform.aligned(rows) - rows, parts[0].shape[1])]
