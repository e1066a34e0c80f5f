"""The slots that hold recurrent states, and a step's indices into them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from vllm.distributed import get_tp_group

from ..platform import aligned, gather_rows
from ..step import ZERO_SLOT, Decode
from ..tensors import upload


class DeltaShape(NamedTuple):
    """The sizes of a linear-attention layer on one rank."""

    key_heads: int
    heads: int
    key_size: int
    size: int
    taps: int  # Of the convolution.

    @classmethod
    def of(cls, config: Any) -> DeltaShape:
        ranks = get_tp_group().world_size
        heads = config.linear_num_key_heads // ranks, config.linear_num_value_heads // ranks
        sizes = config.linear_key_head_dim, config.linear_value_head_dim
        return cls(*heads, *sizes, config.linear_conv_kernel_dim)

    @property
    def widths(self) -> list[int]:
        """What the layer projects a token to: q and k; v; z; a and b; padding."""
        values = self.heads * self.size
        used = [2 * self.key_heads * self.key_size, values, values, 2 * self.heads]
        return [*used, aligned(sum(used)) - sum(used)]

    @property
    def channels(self) -> int:
        return sum(self.widths)


class LayerStates(NamedTuple):
    """One layer's states before a step of decodes, and room for those after each of its rows."""

    ssm: Tensor  # [decode and head, key, value]
    conv: Tensor  # [decode, age, channel]
    new_ssm: Tensor  # [row, decode and head; key; value]
    new_conv: Tensor  # [row and decode, age, channel]


class StatePool:
    def __init__(self, config: Any, slots: int, dtype: torch.dtype, device: torch.device) -> None:
        shape, layers = DeltaShape.of(config), config.layer_types.count("linear_attention")

        def pool(layers: int, *sizes: int, dtype: torch.dtype = torch.float32) -> Tensor:
            tensor = torch.empty(layers, slots, *sizes, dtype=dtype, device=device)
            tensor[:, ZERO_SLOT] = 0
            return tensor

        self._pools = ssm, conv, hidden = (
            pool(layers, shape.heads, shape.key_size, shape.size),
            pool(layers, shape.taps, shape.channels),
            pool(1, config.hidden_size, dtype=dtype),
        )
        self.ssm_state = ssm.unbind()  # By layer and slot: the delta rule's S for each head.
        # By layer and slot: what the tokens so far add to the convolution of each of the next.
        self.conv_state = conv.unbind()
        self.hidden_state = hidden[0]  # By slot: the model's last output, which MTP drafts from.
        self.nbytes = sum(pool.numel() * pool.element_size() for pool in self._pools)
        self._views: dict[tuple[int, ...], LayerStates] = {}

    def in_place(self, layer: int, src_slot: int, dst_slot: int, rows: int) -> LayerStates:
        """One decode's states as views. Those take time to make, and every step wants the same."""
        key = layer, src_slot, dst_slot, rows
        if key not in self._views:
            ssm, conv = self.ssm_state[layer], self.conv_state[layer]
            new = slice(dst_slot, dst_slot + rows)
            parts = ssm[src_slot], conv[src_slot, None], ssm[new].flatten(0, 1), conv[new]
            self._views[key] = LayerStates(*parts)
        return self._views[key]

    def copy(self, pairs: Sequence[tuple[int, int]]) -> None:
        for source, destination in pairs:
            for pool in self._pools:
                pool[:, destination] = pool[:, source]


class StateIndices:
    """The decodes' slots. States are read as [decode, ...], and written as [row, decode, ...]."""

    def __init__(self, decodes: Sequence[Decode], decode_len: int, device: torch.device) -> None:
        self.shape = decode_len, len(decodes)
        # A lone decode's slots are a slice, which costs no copy and no launch.
        self._lone = decodes[0] if len(decodes) == 1 else None
        if len(decodes) > 1:
            written = np.arange(decode_len)[:, None] + [decode.dst_slot for decode in decodes]
            self._src, self._dst = upload(device, [one.src_slot for one in decodes], written)

    def read(self, pool: Tensor) -> Tensor:
        if self._lone:
            return pool.narrow(0, self._lone.src_slot, 1)
        return gather_rows(pool[None], self._src)[0]

    def write(self, pool: Tensor, states: Tensor) -> None:
        if self._lone:
            pool.narrow(0, self._lone.dst_slot, self.shape[0]).unsqueeze(1).copy_(states)
        else:
            pool.index_put_((self._dst,), states)

    def open(self, states: StatePool, layer: int) -> LayerStates:
        """What is written to its `new_` parts is in the decodes' slots once `close` has run."""
        if self._lone:
            return states.in_place(layer, self._lone.src_slot, self._lone.dst_slot, self.shape[0])
        ssm, conv = self.read(states.ssm_state[layer]), self.read(states.conv_state[layer])
        new_ssm, new_conv = (one.new_empty(self.shape[0], *one.shape) for one in (ssm, conv))
        return LayerStates(ssm.flatten(0, 1), conv, new_ssm.flatten(0, 2), new_conv.flatten(0, 1))

    def close(self, states: StatePool, layer: int, opened: LayerStates) -> None:
        if not self._lone:
            self.write(states.ssm_state[layer], opened.new_ssm.unflatten(0, (*self.shape, -1)))
            self.write(states.conv_state[layer], opened.new_conv.unflatten(0, self.shape))
