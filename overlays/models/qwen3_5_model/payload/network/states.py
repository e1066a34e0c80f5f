"""The slots that hold recurrent states."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from vllm.distributed import get_tensor_model_parallel_world_size

from .step import BLANK


class States:
    def __init__(self, config: Any, slots: int, dtype: torch.dtype, device: torch.device) -> None:
        ranks = get_tensor_model_parallel_world_size()
        layers = config.layer_types.count("linear_attention")
        key_heads, heads = config.linear_num_key_heads, config.linear_num_value_heads
        key_size, size = config.linear_key_head_dim, config.linear_value_head_dim
        channels = (2 * key_heads * key_size + heads * size) // ranks

        def pool(layers: int, *shape: int, dtype: torch.dtype = dtype) -> torch.Tensor:
            tensor = torch.empty(layers, slots, *shape, dtype=dtype, device=device)
            tensor[:, BLANK] = 0
            return tensor

        self._pools = (
            pool(layers, heads // ranks, key_size, size, dtype=torch.float32),
            pool(layers, channels, config.linear_conv_kernel_dim - 1),
            pool(1, config.hidden_size),
        )
        # By layer: the delta rule's matrices, and the convolution's last inputs.
        self.matrices, self.histories = self._pools[0].unbind(), self._pools[1].unbind()
        self.hidden = self._pools[2][0]  # The model's last output, which a drafter starts from.

    @property
    def size(self) -> int:
        return sum(pool.numel() * pool.element_size() for pool in self._pools)

    def copy(self, pairs: Sequence[tuple[int, int]]) -> None:
        for source, destination in pairs:
            for pool in self._pools:
                pool[:, destination] = pool[:, source]
