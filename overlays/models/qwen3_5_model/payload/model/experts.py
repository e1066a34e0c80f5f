"""The weights of a set of experts, and the two ways of multiplying by them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .. import platform
from .linear import Linear
from .weights import Weights, shard


class Experts:
    """The weight is [gate, up or down; expert; width; hidden].

    So one launch copies any of the experts, and together they are the matrices of one wide MLP.
    """

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    def __len__(self) -> int:
        return int(self.weight.shape[1])

    def gather(self, ids: Tensor) -> Experts:
        return Experts(platform.gather_experts(self.weight, ids))

    def mix(self, x: Tensor, shares: Tensor) -> Tensor:
        """The sum of all experts' results for [token, hidden]. Shares are [token, expert, 1]."""
        _, count, width, hidden = self.weight.shape
        rows = count * width
        gate_up, down = self.weight.view(-1, hidden).split_with_sizes([2 * rows, rows])
        inner = Linear(gate_up)(x)
        # Before the product with the gate, which could overflow in an expert that has no share.
        inner.view(-1, 2, count, width).select(1, 1).mul_(shares)
        return Linear(down, transposed=True)(platform.silu_and_mul(inner))

    def apply_each(self, tiles: Tensor, shares: Tensor) -> None:
        """Replace [expert, token, hidden] with each expert's results, times the tokens' shares."""
        gate, up, down = self.weight
        inner = functional.silu(Linear(gate)(tiles), inplace=True)
        Linear(down, transposed=True)(inner.mul_(Linear(up)(tiles).mul_(shares)), out=tiles)


def gate_and_up(weights: Weights, width: int, hidden: int) -> list[Tensor]:
    return [weights.rows(f"{name}_proj.weight", width, hidden) for name in ("gate", "up")]


def load_experts(config: Any, weights: Weights) -> Experts:
    """The routed experts, and then the shared one, cut into pieces of their width."""
    routed = _routed(config, weights / "experts")
    shared = _one(weights / "shared_expert", config.shared_expert_intermediate_size, config)
    width = routed.shape[2]
    pieces = functional.pad(shared, (0, 0, 0, -shared.shape[1] % width)).unflatten(1, (-1, width))
    return Experts(weights.note(torch.cat([routed, pieces], 1)))


def _routed(config: Any, weights: Weights) -> Tensor:
    """From either layout of the checkpoint."""
    count, hidden, width = config.num_experts, config.hidden_size, config.moe_intermediate_size
    if "0.down_proj.weight" in weights:
        return torch.stack([_one(weights / expert, width, config) for expert in range(count)], 1)
    both = weights.whole("gate_up_proj", count, 2 * width, hidden)
    gate, up = weights.load(shard(both.view(count, 2, width, hidden), 2)).unbind(1)
    down = weights.load(weights.columns("down_proj", count, hidden, width))
    return torch.stack([gate, up, down.mT])


def _one(weights: Weights, width: int, config: Any) -> Tensor:
    hidden = config.hidden_size
    down = weights.columns("down_proj.weight", hidden, width).T
    return weights.load(*gate_and_up(weights, width, hidden), down).reshape(3, -1, hidden)
