"""The dense and the routed feed-forward layers. Each rank holds a slice of every expert."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .batch import Batch
from .checkpoint import Weights, share
from .tensors import filler, swiglu, upload


def _gate_and_up(weights: Weights, width: int, hidden: int) -> list[Tensor]:
    return [weights.rows(f"{name}_proj.weight", width, hidden) for name in ("gate", "up")]


class Dense:
    def __init__(self, config: Any, weights: Weights) -> None:
        hidden, width = config.hidden_size, config.intermediate_size
        self._up = weights.load(*_gate_and_up(weights, width, hidden))
        self._down = weights.load(weights.columns("down_proj.weight", hidden, width))

    def __call__(self, x: Tensor, batch: Batch) -> Tensor:
        return functional.linear(swiglu(functional.linear(x, self._up)), self._down)


class Experts:
    """The card's library has no MoE kernels, so experts run as batched matmuls.

    The shared expert is one more that every token chooses, or several if it is wider.
    """

    def __init__(self, config: Any, weights: Weights) -> None:
        hidden, count = config.hidden_size, config.num_experts
        self._top = config.num_experts_per_tok
        gates = weights.stored("gate.weight", count, hidden)
        parts = [
            gates,
            weights.stored("shared_expert_gate.weight", 1, hidden),
            filler(gates, count + 1),
        ]
        self._router, self._widths = weights.load(*parts).T, list(map(len, parts))
        up, down = _routed(config, weights / "experts")
        shared_up, shared_down = _shared(config, weights / "shared_expert", down.shape[1])
        # [expert, gate and up, hidden] and [expert, width, hidden]
        self._up = weights.load(up, shared_up).flatten(1, 2)
        self._down = weights.load(down, shared_down).contiguous()
        self._shared = torch.arange(count, len(self._up), device=weights.device)
        self._chosen = self._top + len(self._shared)

    def __call__(self, x: Tensor, batch: Batch) -> Tensor:
        tokens = x.shape[0]
        scores, gate, _ = torch.mm(x, self._router).split_with_sizes(self._widths, 1)
        best, routed = scores.topk(self._top, sorted=False)
        experts = torch.cat([routed, self._shared.expand(tokens, -1)], 1).view(-1)
        shares = torch.cat(
            [best.softmax(-1), gate.sigmoid().expand(-1, self._chosen - self._top)], 1
        )
        # Copying an expert moves three times its bytes, so beyond a third of them, read them all.
        run = self._by_token if 3 * experts.shape[0] <= self._up.shape[0] else self._by_expert
        return run(x, experts, shares)

    def _by_token(self, x: Tensor, experts: Tensor, shares: Tensor) -> Tensor:
        """Copy out each token's experts. The host never has to learn which they are."""
        tokens, hidden = x.shape
        up = self._up.index_select(0, experts).view(tokens, -1, hidden)
        inner = swiglu(torch.bmm(x.unsqueeze(1), up.mT).view(tokens, self._chosen, -1))
        down = self._down.index_select(0, experts).view(tokens, -1, hidden)
        return torch.bmm(inner.mul_(shares.unsqueeze(-1)).view(tokens, 1, -1), down).squeeze(1)

    def _by_expert(self, x: Tensor, experts: Tensor, shares: Tensor) -> Tensor:
        """Give every expert the same number of rows in one matmul, and the busiest some more."""
        count, hidden = len(self._up), x.shape[1]
        places, capacity, overflows = seat_tokens(experts.cpu().numpy(), count)
        tokens = np.zeros(count * capacity + sum(size for _, size in overflows), dtype=np.int64)
        tokens[places] = np.arange(len(places)) // self._chosen
        inputs, outputs = upload(x.device, tokens, places)

        rows = x.index_select(0, inputs)  # Each part is overwritten by its result.
        even, *extra = rows.split_with_sizes([count * capacity, *(size for _, size in overflows)])
        even = even.view(count, capacity, hidden)
        torch.bmm(swiglu(torch.bmm(even, self._up.mT)), self._down, out=even)
        for index, (expert, _) in enumerate(overflows):
            inner = swiglu(functional.linear(extra[index], self._up[expert]))
            torch.mm(inner, self._down[expert], out=extra[index])
        results = rows.index_select(0, outputs).view(len(x), self._chosen, hidden)
        return torch.bmm(shares.unsqueeze(1), results).squeeze(1)


def seat_tokens(experts: Any, count: int) -> tuple[Any, int, list[tuple[int, int]]]:
    """A row for each choice of an expert; the rows that all experts get; and who needs more.

    An eighth of the experts may overflow, and more only where padding would double the work.
    """
    loads = np.bincount(experts, minlength=count)
    capacity = int(max(1, min(np.sort(loads)[-1 - count // 8], 2 * len(experts) // count)))
    capacity += -capacity % 8
    order = np.argsort(experts.astype(np.int16), kind="stable")
    owner = experts[order]
    turn = np.arange(len(experts)) - (np.cumsum(loads) - loads)[owner]
    late = turn >= capacity
    places = np.empty_like(order)
    places[order] = np.where(late, count * capacity + np.cumsum(late) - 1, owner * capacity + turn)
    busy = np.flatnonzero(loads > capacity).tolist()
    return places, capacity, [(expert, int(loads[expert]) - capacity) for expert in busy]


def _routed(config: Any, weights: Weights) -> tuple[Tensor, Tensor]:
    """[expert, 2, width, hidden] and [expert, width, hidden], from either layout."""
    count, hidden, width = config.num_experts, config.hidden_size, config.moe_intermediate_size
    if "0.down_proj.weight" in weights:
        each = [weights / expert for expert in range(count)]
        up = weights.load(*(part for one in each for part in _gate_and_up(one, width, hidden)))
        down = weights.load(*(one.columns("down_proj.weight", hidden, width) for one in each))
    else:
        both = weights.stored("gate_up_proj", count, 2 * width, hidden)
        up = weights.load(share(both.view(count, 2, width, hidden), 2))
        down = weights.load(weights.columns("down_proj", count, hidden, width))
    return up.reshape(count, 2, -1, hidden), down.reshape(count, hidden, -1).mT


def _shared(config: Any, weights: Weights, width: int) -> tuple[Tensor, Tensor]:
    """The same, of the shared expert cut into pieces of that width."""
    hidden, whole = config.hidden_size, config.shared_expert_intermediate_size
    down = weights.columns("down_proj.weight", hidden, whole).T
    matrices = torch.stack([*_gate_and_up(weights, whole, hidden), down])
    padded = functional.pad(matrices, (0, 0, 0, -len(down) % width))
    pieces = padded.unflatten(1, (-1, width)).transpose(0, 1)
    return pieces[:, :2], pieces[:, 2]
