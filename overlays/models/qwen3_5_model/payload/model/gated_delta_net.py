"""The linear-attention layer: a projection, a convolution, the delta rule and a gated norm."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..step import Prefill
from . import delta_rule
from .forward_batch import ForwardBatch
from .linear import Linear
from .ops import concat, l2_norm, with_padding
from .state_pool import StateIndices
from .weights import Weights, shard

_KEY_EPSILON = 1e-6


class GatedDeltaNet:
    def __init__(self, config: Any, weights: Weights, index: int) -> None:
        self._index = index  # Among the state pool's layers.
        hidden, heads = config.hidden_size, config.linear_num_value_heads
        self._key_size, self._size = config.linear_key_head_dim, config.linear_value_head_dim
        self._group = heads // config.linear_num_key_heads
        keys, values = config.linear_num_key_heads * self._key_size, heads * self._size

        def by_channel(name: str, *shape: int) -> Tensor:
            whole = weights.whole(name, 2 * keys + values, *shape)
            return torch.cat([shard(part, 0) for part in whole.split([keys, keys, values])])

        def exact(*parts: Tensor) -> Tensor:
            return weights.load(*parts, dtype=torch.float32)

        a, b = (weights.rows(f"in_proj_{name}.weight", heads, hidden) for name in "ab")
        qkv = by_channel("in_proj_qkv.weight", hidden)
        z = weights.rows("in_proj_z.weight", values, hidden)
        parts = with_padding(qkv, z, torch.cat([-a, b]))
        self._in_proj, self._widths = Linear(weights.load(*parts)), list(map(len, parts))
        self._heads = len(a)
        self._conv = exact(by_channel("conv1d.weight", 1, config.linear_conv_kernel_dim)[:, 0])
        # g is -A softplus(a + bias) = A logsigmoid(-a - bias), and log beta is logsigmoid(b).
        # The same few launches therefore give g and log beta.
        self._bias = exact(-weights.rows("dt_bias", heads), torch.zeros(len(b)))
        self._rate = exact(weights.rows("A_log", heads), torch.zeros(len(b))).exp()
        # The norm's weight is made part of the matrix that follows it.
        scale = exact(weights.whole("norm.weight", self._size)).repeat(len(a)) * self._size**0.5
        out = exact(weights.columns("out_proj.weight", hidden, values))
        self._out_proj = Linear(weights.load(out * scale))
        # Queries should be divided by the root of their size. The norm undoes any such factor,
        # so it is enough to scale its epsilon.
        self._epsilon = config.rms_norm_eps * self._size * self._key_size

    def __call__(self, x: Tensor, batch: ForwardBatch) -> Tensor:
        qkv, z, gates, _ = self._in_proj(x).split_with_sizes(self._widths, 1)
        gates = functional.logsigmoid(gates + self._bias).mul_(self._rate)  # g, and log beta.
        states, outputs = batch.caches.states, []
        pools = states.ssm_state[self._index], states.conv_state[self._index]
        if batch.num_decode_tokens:
            own = batch.decode_rows(qkv), batch.decode_rows(gates)
            outputs.append(self._decode(*own, *pools, batch.state_indices))
        for rows, prefill in batch.prefills:
            outputs += self._prefill(qkv[rows], gates[rows], *pools, prefill)
        output = concat(outputs)
        normed = output.div_(l2_norm(output, self._epsilon)).reshape(z.shape)
        return self._out_proj(functional.silu(z).mul_(normed))

    def _decode(
        self, qkv: Tensor, gates: Tensor, ssm_state: Tensor, conv_state: Tensor, slots: StateIndices
    ) -> Tensor:
        decode_len, count = slots.shape
        earlier = slots.read(conv_state).permute(2, 0, 1)
        inputs = torch.cat([earlier, qkv.view(decode_len, count, -1)])
        windows = inputs.unfold(0, earlier.shape[0] + 1, 1)
        slots.write(conv_state, windows[..., 1:])
        q, k, v = self._split_heads((windows * self._conv).sum(-1).view(qkv.shape))
        decay, beta = gates.exp_().chunk(2, 1)

        shape = decode_len * count * self._heads, 1, -1
        q, k, v, decay, beta = (part.reshape(shape) for part in (q, k, v, decay, beta))
        with slots.writing(ssm_state) as states:
            state = slots.read(ssm_state).flatten(0, 1)
            output = delta_rule.recurrent(q, k, v, decay, beta, state, states.flatten(0, 2))
        return output.view(-1, self._heads, self._size)

    def _prefill(
        self, qkv: Tensor, gates: Tensor, ssm_state: Tensor, conv_state: Tensor, prefill: Prefill
    ) -> list[Tensor]:
        inputs = torch.cat([conv_state[prefill.src_slot].T, qkv])
        overlap = len(inputs) - len(qkv)
        convolved = qkv * self._conv[:, overlap]
        for tap in range(overlap):
            convolved.addcmul_(inputs[tap : tap + len(qkv)], self._conv[:, tap])
        g, log_beta = gates.unsqueeze(-1).chunk(2, 1)
        parts = (*self._split_heads(convolved), g, log_beta.exp())

        outputs, state, done = [], ssm_state[prefill.src_slot], 0
        for position, slot in prefill.saves:
            end = position - prefill.start
            if end > done:
                q, k, v, g, beta = (part[done:end] for part in parts)
                output, state = delta_rule.chunked(q, k, v, g, beta, state)
                outputs.append(output)
            ssm_state[slot], conv_state[slot] = state, inputs[end : end + overlap].T
            done = end
        return outputs

    def _split_heads(self, convolved: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values as [token, head, size], with a key for each value head."""
        tokens, channels = convolved.shape
        values = self._heads * self._size
        activated = functional.silu(convolved, inplace=True)
        qk, v = activated.split_with_sizes([channels - values, values], 1)
        qk = qk.view(tokens, 2, -1, 1, self._key_size)
        unit = qk.expand(-1, -1, -1, self._group, -1) / l2_norm(qk, _KEY_EPSILON)
        q, k = unit.flatten(2, 3).unbind(1)
        return q, k, v.view(tokens, -1, self._size)
