"""The layer around the delta rule: projection, convolution, and a gated norm."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import delta_rule
from .batch import Batch
from .checkpoint import Weights, share
from .step import Chunk
from .tensors import filler, joined, length

_KEY_EPSILON = 1e-6


class LinearAttention:
    def __init__(self, config: Any, weights: Weights, index: int) -> None:
        self._index = index  # Among the layers of this kind.
        hidden, heads = config.hidden_size, config.linear_num_value_heads
        self._key_size, self._size = config.linear_key_head_dim, config.linear_value_head_dim
        self._group = heads // config.linear_num_key_heads
        keys, values = config.linear_num_key_heads * self._key_size, heads * self._size

        def by_channel(name: str, *shape: int) -> Tensor:
            whole = weights.stored(name, 2 * keys + values, *shape)
            return torch.cat([share(part, 0) for part in whole.split([keys, keys, values])])

        def exact(*parts: Tensor) -> Tensor:
            return weights.load(*parts, dtype=torch.float32)

        a, b = (weights.rows(f"in_proj_{name}.weight", heads, hidden) for name in "ab")
        parts = [
            by_channel("in_proj_qkv.weight", hidden),
            weights.rows("in_proj_z.weight", values, hidden),
            torch.cat([-a, b]),
        ]
        parts.append(filler(a, sum(map(len, parts))))
        self._project, self._widths = weights.load(*parts).T, list(map(len, parts))
        self._heads = len(a)
        self._taps = exact(by_channel("conv1d.weight", 1, config.linear_conv_kernel_dim)[:, 0])
        # g is -A softplus(a + bias) = A logsigmoid(-a - bias), and log beta is logsigmoid(b).
        # So the same few launches give both.
        self._bias = exact(-weights.rows("dt_bias", heads), torch.zeros(len(b)))
        self._rate = exact(weights.rows("A_log", heads), torch.zeros(len(b))).exp()
        # The norm's weight is made part of the matrix that follows it.
        scale = exact(weights.stored("norm.weight", self._size)).repeat(len(a)) * self._size**0.5
        self._out = weights.load(
            exact(weights.columns("out_proj.weight", hidden, values)) * scale
        ).T
        # Queries should be divided by the root of their size. The norm undoes any such factor,
        # so it is enough to scale its epsilon.
        self._epsilon = config.rms_norm_eps * self._size * self._key_size

    def __call__(self, x: Tensor, batch: Batch) -> Tensor:
        qkv, z, gates, _ = torch.mm(x, self._project).split_with_sizes(self._widths, 1)
        gates = functional.logsigmoid(gates + self._bias).mul_(self._rate)  # g, and log beta.
        outputs = []
        if batch.decodes:
            outputs.append(self._decode(batch.decoding(qkv), batch.decoding(gates), batch))
        for chunk, rows in batch.chunks:
            outputs += self._prefill(qkv[rows], gates[rows], batch, chunk)
        output = joined(outputs)
        normed = output.div_(length(output, self._epsilon)).reshape(z.shape)
        gate = functional.silu(z)
        return torch.mm(gate.mul_(normed), self._out)

    def _decode(self, qkv: Tensor, gates: Tensor, batch: Batch) -> Tensor:
        matrices, histories = self._pools(batch)
        slots = batch.slots
        width, count = slots.shape
        history = slots.read(histories).permute(2, 0, 1)
        inputs = torch.cat([history, qkv.view(width, count, -1)])
        windows = inputs.unfold(0, history.shape[0] + 1, 1)
        slots.write(histories, windows[..., 1:])
        q, k, v = self._heads_of((windows * self._taps).sum(-1).view(qkv.shape))
        decay, beta = gates.exp_().chunk(2, 1)

        shape = width * count * self._heads, 1, -1
        q, k, v, decay, beta = (part.reshape(shape) for part in (q, k, v, decay, beta))
        with slots.writing(matrices) as trail:
            state, flat = slots.read(matrices).flatten(0, 1), trail.flatten(0, 2)
            output = delta_rule.by_token(q, k, v, decay, beta, state, flat)
        return output.view(-1, self._heads, self._size)

    def _prefill(self, qkv: Tensor, gates: Tensor, batch: Batch, chunk: Chunk) -> list[Tensor]:
        matrices, histories = self._pools(batch)
        inputs = torch.cat([histories[chunk.source].T, qkv])
        memory = len(inputs) - len(qkv)
        convolved = qkv * self._taps[:, memory]
        for tap in range(memory):
            convolved.addcmul_(inputs[tap : tap + len(qkv)], self._taps[:, tap])
        g, log_beta = gates.unsqueeze(-1).chunk(2, 1)
        parts = (*self._heads_of(convolved), g, log_beta.exp())

        outputs, state, done = [], matrices[chunk.source], 0
        for position, slot in chunk.saves:
            end = position - chunk.start
            if end > done:
                q, k, v, g, beta = (part[done:end] for part in parts)
                output, state = delta_rule.by_span(q, k, v, g, beta, state)
                outputs.append(output)
            matrices[slot], histories[slot] = state, inputs[end : end + memory].T
            done = end
        return outputs

    def _heads_of(self, convolved: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values as [token, head, size], with a key for each value head."""
        tokens, channels = convolved.shape
        values = self._heads * self._size
        activated = functional.silu(convolved, inplace=True)
        both, v = activated.split_with_sizes([channels - values, values], 1)
        both = both.view(tokens, 2, -1, 1, self._key_size)
        unit = both.expand(-1, -1, -1, self._group, -1) / length(both, _KEY_EPSILON)
        q, k = unit.flatten(2, 3).unbind(1)
        return q, k, v.view(tokens, -1, self._size)

    def _pools(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return batch.states.matrices[self._index], batch.states.histories[self._index]
