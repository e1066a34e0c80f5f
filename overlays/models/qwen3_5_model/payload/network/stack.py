"""Layers on one residual stream, with the norms between them."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from vllm import _custom_ops
from vllm.distributed import tensor_model_parallel_all_reduce

from .batch import Batch
from .checkpoint import Weights
from .feed_forward import Dense, Experts
from .full_attention import FullAttention
from .linear_attention import LinearAttention

_KEPT_WHOLE = 64  # Up to this many rows, keeping a layer's output is cheaper than summing it.


class Norm:
    """The card's own kernels, as every other model on it uses them."""

    def __init__(self, config: Any, weights: Weights) -> None:
        scale = weights.load(weights.scale("weight", config.hidden_size))
        self._arguments = scale, config.rms_norm_eps

    def __call__(self, x: Tensor) -> Tensor:
        normed = torch.empty_like(x)
        _custom_ops.rms_norm(normed, x, *self._arguments)
        return normed

    def after_adding(self, x: Tensor, residual: Tensor) -> None:
        """Add x to the residual, and put the sum's norm in x."""
        _custom_ops.fused_add_rms_norm(x, residual, *self._arguments)


class Stack:
    def __init__(self, config: Any, weights: Weights, kinds: list[str], cache_layer: int) -> None:
        """`cache_layer`: the first of the KV cache's layers that is this stack's."""
        self.names: list[str] = []
        self.parts: list[Callable[[Tensor, Batch], Tensor]] = []
        self.norms: list[Norm] = []
        feed_forward = Experts if getattr(config, "num_experts", 0) else Dense
        for number, kind in enumerate(kinds):
            layer, index = weights / "layers" / number, kinds[:number].count(kind)
            if kind == "full_attention":
                mixer = layer / "self_attn"
                self.parts.append(FullAttention(config, mixer, cache_layer + index))
            else:
                mixer = layer / "linear_attn"
                self.parts.append(LinearAttention(config, mixer, index))
            self.parts.append(feed_forward(config, layer / "mlp"))
            self.names += [part.prefix.rstrip(".") for part in (mixer, layer / "mlp")]
            for name in ("input_layernorm", "post_attention_layernorm"):
                self.norms.append(Norm(config, layer / name))
        self.norms.append(Norm(config, weights / "norm"))

    def __call__(self, residual: Tensor, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        """The normed output, and for each part a trace that shows which rows were finite."""
        x, traces = self.norms[0](residual), []
        is_small = len(x) <= _KEPT_WHOLE
        for index, part in enumerate(self.parts):
            x = tensor_model_parallel_all_reduce(part(x, batch))
            self.norms[index + 1].after_adding(x, residual)
            traces.append(x if is_small else x.sum(1, keepdim=True, dtype=torch.float32))
        return x, traces
