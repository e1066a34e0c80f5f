"""The linear-attention layer's work between its projections, for decodes.

Here the host's time for each launch and each view sets the pace. So all layers use one set of
buffers, whose views are made once.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .. import platform
from .state_pool import DeltaShape, LayerStates


class DeltaWeights(NamedTuple):
    """In fp32. With x as a and -b, g and log beta are both `rate softplus(x + bias)`."""

    taps: Tensor  # [age, channel]. Channels that have no convolution pass through.
    bias: Tensor  # [2, 1, head]
    rate: Tensor
    # [age, channel]: the bias, as a partial sum for the next token. That saves a decode a launch.
    next_bias: Tensor
    key_epsilon: float  # For an RMS norm. So is the next.
    output_epsilon: float


class DeltaStep:
    def __init__(
        self, shape: DeltaShape, tokens: int, count: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        """For `count` sequences with `tokens` tokens each."""
        key_heads, heads, key_size, size, taps = shape
        rows, exact = tokens * count, {"dtype": torch.float32, "device": device}
        self._value_shape = count * heads, 1, size

        # After each token: the convolution's result, and its partial sums for the next tokens.
        sums = torch.zeros(tokens, count, taps + 1, shape.channels, **exact)
        self._sums = [(own[:, :-1], own[:, 1:]) for own in sums]
        convolved = sums.flatten(0, 1)[:, 0]
        qk, v, z, gates, _ = convolved.split(shape.widths, 1)
        self._activated = convolved[:, : sum(shape.widths[:3])]
        self._z = z.view(rows, heads, size)

        self._raw_gates = gates.view(rows, 2, heads).transpose(0, 1)
        self._gates = torch.empty(2, rows, heads, **exact)
        decay, beta = self._gates.view(2, tokens, count * heads, 1, 1)
        self._by_token = list(zip(v.unflatten(0, (tokens, count)), decay, beta))

        # Each value head gets its query and key, each followed by its negative.
        self._qk = qk.view(rows, 2, key_heads, 1, 1, key_size).transpose(0, 1)
        self._signs = torch.tensor([[1.0], [-1.0]]).repeat(heads // key_heads, 1, 1).to(device)
        self._unit = torch.full((2, key_size), key_size**-0.5, **exact)  # From RMS 1 to length 1.
        self._pairs = torch.empty(2, rows * heads, 2, key_size, **exact)
        self._pairs_by_group = self._pairs.view(2, rows, key_heads, -1, 2, key_size)

        self._output_pairs = torch.empty(rows, heads, 2, size, **exact)
        self._flat_output_pairs = self._output_pairs.flatten(0, 1)
        self._gated = torch.empty(rows, heads, size, dtype=dtype, device=device)
        self._result = self._gated.flatten(1)

    def __call__(self, projected: Tensor, weights: DeltaWeights, states: LayerStates) -> Tensor:
        """[token, head and size], valid until the next call."""
        self._convolve(projected, weights, states)
        torch.mul(functional.softplus(self._raw_gates), weights.rate, out=self._gates).exp_()
        torch.mul(self._qk, self._signs, out=self._pairs_by_group)
        q, k = platform.mirrored_rms_norm(self._pairs, self._unit, weights.key_epsilon).unbind()
        self._advance(k.narrow(1, 0, 1), states)
        torch.bmm(q, states.new_ssm, out=self._flat_output_pairs)
        normed = platform.mirrored_rms_norm(self._output_pairs, None, weights.output_epsilon)
        torch.mul(normed.select(2, 0), self._z, out=self._gated)
        return self._result

    def _convolve(self, x: Tensor, weights: DeltaWeights, states: LayerStates) -> None:
        earlier = states.conv
        steps = zip(self._each_token(x.unsqueeze(1)), self._each_token(states.new_conv), self._sums)
        for token, after, (sums, later) in steps:
            platform.multiply_add(earlier, token, weights.taps, sums)
            earlier = torch.add(later, weights.next_bias, out=after)
        functional.silu(self._activated, inplace=True)

    def _advance(self, keys: Tensor, states: LayerStates) -> None:
        """The rule of delta_rule.py, token by token."""
        state = states.ssm
        steps = zip(self._each_token(keys), self._each_token(states.new_ssm), self._by_token)
        for key, after, (value, decay, beta) in steps:
            state = torch.mul(state, decay, out=after)
            written = value.reshape(self._value_shape).baddbmm_(key, state, alpha=-1).mul_(beta)
            platform.multiply_add(state, key.mT, written, state)

    def _each_token(self, x: Tensor) -> tuple[Tensor, ...]:
        return (x,) if len(self._sums) == 1 else tuple(x.chunk(len(self._sums)))


delta_step = functools.lru_cache(maxsize=4)(DeltaStep)
