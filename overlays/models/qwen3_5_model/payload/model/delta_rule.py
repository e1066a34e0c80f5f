"""The gated delta rule for many tokens, all in fp32, since state, decay and output overflow fp16.

For each token, a head's state S (key size by value size) becomes

    S = exp(g) S;    S = S + k' beta (v - k S);    output = q S
"""

from __future__ import annotations

import torch
from torch import Tensor

from .. import platform
from ..tensors import future_mask

CHUNK = 64  # Tokens that are solved together.


def chunked(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """The outputs and the last state. Inputs are [chunk and head, token, size]; q is used up.

    What a token writes to the state, beta (v - k S), depends on what those before it wrote.
    Within a chunk that is a triangular system, which is solved for all chunks at once. Only the
    state's passage from chunk to chunk is left to a loop, of one product each.
    """
    heads, g = len(state), g.cumsum(1)
    # Masked before exp, since the differences above the diagonal are positive and overflow.
    decay = (g - g.mT).masked_fill_(future_mask(CHUNK, CHUNK, q.device), -torch.inf).exp_()
    solver = platform.invert_unit_lower(torch.bmm(k * beta, k.mT).mul_(decay)).mul_(beta.mT)

    # A chunk that begins with the state S writes `writes - overlap S`.
    remaining, total = g.exp(), g[:, -1:]
    writes, overlap = torch.bmm(solver, v), torch.bmm(solver * remaining.mT, k)
    # It ends with `exp(total) S + lasting (writes - overlap S)`, or `lasting writes - loss S`.
    lasting = (k * (total - g).exp()).mT
    loss = torch.bmm(lasting, overlap)
    loss.diagonal(dim1=1, dim2=2).sub_(remaining[:, -1])
    states = state.new_empty(heads + len(q), *state.shape[1:])
    states[:heads] = state
    torch.bmm(lasting, writes, out=states[heads:])
    for lost, after in zip(loss.split(heads), states[heads:].split(heads)):
        state = after.baddbmm_(lost, state, alpha=-1)

    before = states[:-heads]
    writes.baddbmm_(overlap, before, alpha=-1)
    outputs = torch.bmm(torch.bmm(q, k.mT).mul_(decay), writes)
    return outputs.baddbmm_(q.mul_(remaining), before), state
