"""Decoder layers on one residual stream, with the norms between them."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any, Callable

import torch
from torch import Tensor
from vllm.distributed import get_tp_group
from vllm.logger import init_logger

from .. import platform
from .attention import Attention
from .forward_batch import ForwardBatch
from .gated_delta_net import GatedDeltaNet
from .mlp import MLP, SparseMoE
from .weights import Weights

logger = init_logger(__name__)

_KEPT_WHOLE = 64  # Up to this many rows, keeping a layer's output is cheaper than summing it.


class RMSNorm:
    def __init__(self, config: Any, weights: Weights) -> None:
        self.weight = weights.load(weights.norm_weight("weight", config.hidden_size))
        self.epsilon = config.rms_norm_eps

    def __call__(self, x: Tensor) -> Tensor:
        return platform.rms_norm(x, self.weight, self.epsilon)


class Decoder:
    def __init__(self, config: Any, weights: Weights, kinds: list[str], first_kv_layer: int = 0):
        self.sublayers: dict[str, Callable[[Tensor, ForwardBatch], Tensor]] = {}  # By name.
        self.norms: list[RMSNorm] = []  # One before each sublayer, and one after the last.
        mlp = SparseMoE if getattr(config, "num_experts", 0) else MLP
        for number, kind in _with_progress(kinds):
            layer, index = weights / "layers" / number, kinds[:number].count(kind)
            if kind == "full_attention":
                attention = Attention(config, layer / "self_attn", first_kv_layer + index)
                self.sublayers[f"{layer.prefix}self_attn"] = attention
            else:
                delta_net = GatedDeltaNet(config, layer / "linear_attn", index)
                self.sublayers[f"{layer.prefix}linear_attn"] = delta_net
            self.sublayers[f"{layer.prefix}mlp"] = mlp(config, layer / "mlp")
            for name in ("input_layernorm", "post_attention_layernorm"):
                self.norms.append(RMSNorm(config, layer / name))
        self.norms.append(RMSNorm(config, weights / "norm"))

    def __call__(self, residual: Tensor, batch: ForwardBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """The hidden states, and each sublayer's output or its rows' sums. Overwrites its input."""
        x, outputs = self.norms[0](residual), {}
        is_small, all_reduce = len(x) <= _KEPT_WHOLE, get_tp_group().all_reduce
        for (name, sublayer), norm in zip(self.sublayers.items(), self.norms[1:]):
            x = all_reduce(sublayer(x, batch))
            x = platform.fused_add_rms_norm(x, residual, norm.weight, norm.epsilon)
            outputs[name] = x if is_small else x.sum(1, keepdim=True, dtype=torch.float32)
        return x, outputs


def _with_progress(kinds: list[str]) -> Iterator[tuple[int, str]]:
    """Log each tenth of the layers as it is loaded, since 70 GB can take many minutes."""
    start, total = time.monotonic(), len(kinds)
    for done, kind in enumerate(kinds, 1):
        yield done - 1, kind
        if total > 1 and 10 * done % total < 10 and not get_tp_group().rank_in_group:
            spent = time.monotonic() - start
            message = "Loaded %d of %d layers in %.0f s. The rest should take about %.0f s."
            logger.info(message, done, total, spent, spent / done * (total - done))
