"""The layer through which every matmul with a weight goes."""

from __future__ import annotations

from torch import Tensor

from .. import platform


class Linear:
    """A weight is [out, in], or with `transposed` [in, out]. Experts' have a dimension in front."""

    def __init__(self, weight: Tensor, *, transposed: bool = False) -> None:
        self._weight, self._transposed = weight, transposed
        self._operand = weight if transposed else weight.mT

    def __call__(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        """x is [token, in], or for experts [expert, token, in]."""
        return platform.matmul(x, self._operand, out)

    def expert(self, index: int) -> Linear:
        return Linear(self._weight[index], transposed=self._transposed)

    def gather(self, experts: Tensor, tokens: int) -> Linear:
        """Copy out the experts that each token chose, and join them into one weight a token.

        The experts' outputs then lie side by side. If `transposed`, their inputs do instead.
        """
        chosen = self._weight.index_select(0, experts)
        return Linear(chosen.view(tokens, -1, chosen.shape[2]), transposed=self._transposed)
