"""The vision tower and its merger: from an image's pixels to the embeddings of its tokens.

Each rank holds a shard of the heads and of the MLPs. The residual stream is in fp32, since it grows
from block to block.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from vllm.distributed import get_tp_group

from .. import platform
from ..images import ImageSettings
from .weights import Weights, shard

_EPSILON, _ROPE_THETA = 1e-6, 10000.0

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


class VisionTower:
    def __init__(self, config: Any, settings: ImageSettings, weights: Weights) -> None:
        self._settings, hidden, patch = settings, config.hidden_size, settings.patch_size
        self._dtype, self._device = weights.dtype, weights.device

        shape = hidden, 3, settings.temporal_patch_size, patch, patch
        # An image is the same at every time. Its pixels come as [y, x, channel].
        kernel = weights.whole("patch_embed.proj.weight", *shape).float().sum(2).movedim(1, 3)
        self._patch_embed = weights.linear(kernel.flatten(1))
        count = config.num_position_embeddings
        table = weights.whole("pos_embed.weight", count, hidden).float()
        # Resampling keeps a constant, so the patches' bias can be part of the table.
        table = table + weights.whole("patch_embed.proj.bias", hidden)
        self._pos_embed = weights.load(table, dtype=torch.float32).unflatten(
            0, (int(count**0.5), -1)
        )
        mean, std = torch.tensor([settings.mean, settings.std])
        self._scale, self._shift = torch.stack([settings.rescale_factor / std, mean / std]).to(
            self._device
        )

        self._blocks = [_Block(config, weights / "blocks" / index) for index in range(config.depth)]
        self.head_shape = self._blocks[0].head_shape
        merger, merged = weights / "merger", hidden * settings.merge_size**2
        self._norm = _LayerNorm(merger / "norm", hidden)
        self._merger = _MLP(merger, merged, merged, config.out_hidden_size, "none")

    def __call__(self, pixels: Any) -> Tensor:
        """From [y, x, channel] in bytes to [token, the text's hidden size]."""
        return self._encode(pixels, self._blocks, platform.image_attention)

    def profile(self, tokens: int) -> None:
        """Take the memory that so large an image does, apart from attention's bounded scores."""
        side = self._settings.token_side
        pixels = np.zeros((side, tokens * side, 3), np.uint8)
        self._encode(pixels, self._blocks[:1], lambda *qkv: torch.cat(qkv)[: len(qkv[0])])

    def _encode(self, pixels: Any, blocks: list[_Block], attend: Attend) -> Tensor:
        patch = self._settings.patch_size
        rows, columns = pixels.shape[0] // patch, pixels.shape[1] // patch
        image = torch.tensor(pixels).to(self._device).float().view(rows, patch, columns, patch, 3)
        patches = self._in_order(image.transpose(1, 2)).mul_(self._scale).sub_(self._shift)
        x = self._in_order(self._position_embeddings(rows, columns))
        x += self._patch_embed(patches.to(self._dtype).flatten(1))
        del image, patches
        angles = self._rotary_table(rows, columns)
        for block in blocks:
            block(x, angles, attend)
        return self._merger(self._norm(x).view(len(x) // self._settings.merge_size**2, -1))

    def _in_order(self, grid: Tensor) -> Tensor:
        """From [row, column, ...] to [patch, ...], with each token's patches side by side."""
        merge = self._settings.merge_size
        groups = grid.unflatten(1, (-1, merge)).unflatten(0, (-1, merge))
        return groups.transpose(1, 2).flatten(0, 3)

    def _position_embeddings(self, rows: int, columns: int) -> Tensor:
        """The learned table, resampled bilinearly with its corners on the image's."""
        side, _, hidden = self._pos_embed.shape

        def resampling(size: int) -> Tensor:
            distances = np.linspace(0, side - 1, size)[:, None] - np.arange(side)
            return torch.from_numpy(np.float32(np.maximum(1 - abs(distances), 0))).to(self._device)

        by_row = torch.mm(resampling(rows), self._pos_embed.flatten(1)).view(rows, side, hidden)
        return torch.bmm(resampling(columns).expand(rows, -1, -1), by_row)

    def _rotary_table(self, rows: int, columns: int) -> Tensor:
        """[patch, cosines and sines]. Half of the angles go by the row, and half by the column."""
        count = self.head_shape[1] // 4
        angles = np.outer(np.arange(max(rows, columns)), _ROPE_THETA ** -(np.arange(count) / count))
        both = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)
        along = torch.from_numpy(both).to(self._device, self._dtype)  # [index, cos or sin, angle]
        grid = torch.broadcast_tensors(along[:rows, None], along[None, :columns])
        return self._in_order(torch.cat(grid, 3)).flatten(1)


class _Block:
    def __init__(self, config: Any, weights: Weights) -> None:
        hidden, size = config.hidden_size, config.hidden_size // config.num_heads
        self._norms = [_LayerNorm(weights / name, hidden) for name in ("norm1", "norm2")]
        matrices = weights.whole("attn.qkv.weight", 3 * hidden, hidden).chunk(3)
        biases = weights.whole("attn.qkv.bias", 3 * hidden).chunk(3)
        self._qkv = [
            _Affine(weights, _own(matrix, size) * scale, _own(bias, size) * scale)
            for matrix, bias, scale in zip(matrices, biases, (size**-0.5, 1, 1))
        ]
        self._proj = _summing(weights / "attn.proj", hidden, hidden, size)
        self._mlp = _MLP(weights / "mlp", hidden, config.intermediate_size, hidden, "tanh")
        self.head_shape = len(_own(biases[0], size)) // size, size

    def __call__(self, x: Tensor, angles: Tensor, attend: Attend) -> None:
        """Add to the residual stream, which is [patch, hidden]."""
        normed = self._norms[0](x)
        q, k, v = (project(normed).view(-1, *self.head_shape) for project in self._qkv)
        platform.rotate(torch.arange(len(x), device=x.device), q, k, angles)
        x += get_tp_group().all_reduce(self._proj(attend(q, k, v).flatten(1)))
        del q, k, v, normed
        x += self._mlp(self._norms[1](x))


class _MLP:
    def __init__(self, weights: Weights, inputs: int, width: int, outputs: int, gelu: str) -> None:
        first, unit = weights / "linear_fc1", platform.ALIGNMENT
        matrix, bias = first.whole("weight", width, inputs), first.whole("bias", width)
        self._first, self._gelu = _Affine(weights, _own(matrix, unit), _own(bias, unit)), gelu
        self._second = _summing(weights / "linear_fc2", outputs, width, unit)

    def __call__(self, x: Tensor) -> Tensor:
        inner = functional.gelu(self._first(x), approximate=self._gelu)
        return get_tp_group().all_reduce(self._second(inner))


class _LayerNorm:
    def __init__(self, weights: Weights, size: int) -> None:
        parts = (weights.whole(name, size) for name in ("weight", "bias"))
        self._parameters = [weights.load(part, dtype=torch.float32) for part in parts]
        self._dtype = weights.dtype

    def __call__(self, x: Tensor) -> Tensor:
        return platform.layer_norm(x, *self._parameters, _EPSILON).to(self._dtype)


class _Affine:
    def __init__(self, weights: Weights, matrix: Tensor, bias: Tensor) -> None:
        self._linear, self._bias = weights.linear(matrix), weights.load(bias)

    def __call__(self, x: Tensor) -> Tensor:
        return self._linear(x).add_(self._bias)


def _summing(weights: Weights, outputs: int, inputs: int, unit: int) -> _Affine:
    """A layer whose results the ranks add up, so that only the first has the bias."""
    matrix = _own(weights.whole("weight", outputs, inputs).T, unit).T
    bias = weights.whole("bias", outputs)
    return _Affine(weights, matrix.contiguous(), bias * (not get_tp_group().rank_in_group))


def _own(rows: Tensor, unit: int) -> Tensor:
    """This rank's rows, in fp32. Zeros are added until each rank has a multiple of the unit."""
    missing = -len(rows) % (unit * get_tp_group().world_size)
    return shard(torch.cat([rows, rows.new_zeros(missing, *rows.shape[1:])]), 0).float()
