"""The dense and the routed feed-forward layers. Each rank holds a shard of every expert."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .forward_batch import ForwardBatch
from .linear import Linear
from .ops import aligned, silu_and_mul, upload, with_padding
from .weights import Weights, shard


def _gate_and_up(weights: Weights, width: int, hidden: int) -> list[Tensor]:
    return [weights.rows(f"{name}_proj.weight", width, hidden) for name in ("gate", "up")]


class MLP:
    def __init__(self, config: Any, weights: Weights) -> None:
        hidden, width = config.hidden_size, config.intermediate_size
        self._gate_up = Linear(weights.load(*_gate_and_up(weights, width, hidden)))
        self._down = Linear(weights.load(weights.columns("down_proj.weight", hidden, width)))

    def __call__(self, x: Tensor, batch: ForwardBatch) -> Tensor:
        return self._down(silu_and_mul(self._gate_up(x)))


class SparseMoE:
    """Experts run as batched matmuls, so they need no fused MoE kernel.

    The shared expert is one more that every token chooses, or several if it is wider.
    """

    def __init__(self, config: Any, weights: Weights) -> None:
        hidden, count = config.hidden_size, config.num_experts
        gate = weights.whole("gate.weight", count, hidden)
        parts = with_padding(gate, weights.whole("shared_expert_gate.weight", 1, hidden))
        self._router, self._widths = Linear(weights.load(*parts)), list(map(len, parts))
        up, down = _routed(config, weights / "experts")
        shared_up, shared_down = _shared(config, weights / "shared_expert", down.shape[1])
        # [expert, gate and up, hidden] and [expert, width, hidden]
        self._gate_up = Linear(weights.load(up, shared_up).flatten(1, 2))
        self._down = Linear(weights.load(down, shared_down).contiguous(), transposed=True)
        self._num_experts, self._top_k = count + len(shared_up), config.num_experts_per_tok
        self._shared_ids = torch.arange(count, self._num_experts, device=weights.device)
        self._num_chosen = self._top_k + len(shared_up)

    def __call__(self, x: Tensor, batch: ForwardBatch) -> Tensor:
        router_logits, shared_gate, _ = self._router(x).split_with_sizes(self._widths, 1)
        best, routed = router_logits.topk(self._top_k, sorted=False)
        ids = torch.cat([routed, self._shared_ids.expand(x.shape[0], -1)], 1).view(-1)
        shared = shared_gate.sigmoid().expand(-1, self._num_chosen - self._top_k)
        # Copying an expert moves three times its bytes, so beyond a third of them, read them all.
        run = self._by_token if 3 * ids.shape[0] <= self._num_experts else self._by_expert
        return run(x, ids, torch.cat([best.softmax(-1), shared], 1))

    def _by_token(self, x: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
        """Copy out each token's experts. The host never has to learn which they are."""
        tokens = x.shape[0]
        gate_up = self._gate_up.gather(topk_ids, tokens)(x.unsqueeze(1))
        inner = silu_and_mul(gate_up.view(tokens, self._num_chosen, -1))
        weighted = inner.mul_(topk_weights.unsqueeze(-1)).view(tokens, 1, -1)
        return self._down.gather(topk_ids, tokens)(weighted).squeeze(1)

    def _by_expert(self, x: Tensor, topk_ids: Tensor, topk_weights: Tensor) -> Tensor:
        """Give every expert the same number of rows in one matmul, and the busiest some more."""
        count, hidden = self._num_experts, x.shape[1]
        places, capacity, overflows = _assign_rows(topk_ids.cpu().numpy(), count)
        tokens = np.zeros(count * capacity + sum(overflows.values()), dtype=np.int64)
        tokens[places] = np.arange(len(places)) // self._num_chosen
        inputs, outputs = upload(x.device, tokens, places)

        rows = x.index_select(0, inputs)  # Each part of these is overwritten by its result.
        even, *extras = rows.split_with_sizes([count * capacity, *overflows.values()])
        even = even.view(count, capacity, hidden)
        self._down(silu_and_mul(self._gate_up(even)), out=even)
        for expert, extra in zip(overflows, extras):
            self._down.expert(expert)(silu_and_mul(self._gate_up.expert(expert)(extra)), out=extra)
        results = rows.index_select(0, outputs).view(len(x), self._num_chosen, hidden)
        return torch.bmm(topk_weights.unsqueeze(1), results).squeeze(1)


def _assign_rows(experts: Any, count: int) -> tuple[Any, int, dict[int, int]]:
    """A row for each choice of an expert; the rows that all experts get; and some experts' extra.

    An eighth of the experts may overflow, and more only where padding would double the work.
    """
    loads = np.bincount(experts, minlength=count)
    capacity = aligned(int(max(1, min(np.sort(loads)[-1 - count // 8], 2 * len(experts) // count))))
    order = np.argsort(experts.astype(np.int16), kind="stable")
    owner = experts[order]
    turn = np.arange(len(experts)) - (np.cumsum(loads) - loads)[owner]
    late = turn >= capacity
    places = np.empty_like(order)
    places[order] = np.where(late, count * capacity + np.cumsum(late) - 1, owner * capacity + turn)
    busy = np.flatnonzero(loads > capacity).tolist()
    return places, capacity, {expert: int(loads[expert]) - capacity for expert in busy}


def _routed(config: Any, weights: Weights) -> tuple[Tensor, Tensor]:
    """[expert, 2, width, hidden] and [expert, width, hidden], from either layout."""
    count, hidden, width = config.num_experts, config.hidden_size, config.moe_intermediate_size
    if "0.down_proj.weight" in weights:
        each = [weights / expert for expert in range(count)]
        up = weights.load(*(part for one in each for part in _gate_and_up(one, width, hidden)))
        down = weights.load(*(one.columns("down_proj.weight", hidden, width) for one in each))
    else:
        both = weights.whole("gate_up_proj", count, 2 * width, hidden)
        up = weights.load(shard(both.view(count, 2, width, hidden), 2))
        down = weights.load(weights.columns("down_proj", count, hidden, width))
    return up.reshape(count, 2, -1, hidden), down.reshape(count, hidden, -1).mT


def _shared(config: Any, weights: Weights, width: int) -> tuple[Tensor, Tensor]:
    """The shared expert, cut into pieces of the shapes that `_routed` gives."""
    hidden, whole = config.hidden_size, config.shared_expert_intermediate_size
    down = weights.columns("down_proj.weight", hidden, whole).T
    stacked = torch.stack([*_gate_and_up(weights, whole, hidden), down])
    padded = functional.pad(stacked, (0, 0, 0, -len(down) % width))
    pieces = padded.unflatten(1, (-1, width)).transpose(0, 1)
    return pieces[:, :2], pieces[:, 2]
