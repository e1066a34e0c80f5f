"""The gated delta rule, all in fp32, since state, decay and output overflow fp16.

For each token, a head's state S (key size by value size) becomes

    S = exp(g) S;    S = S + k' beta (v - k S);    output = q S
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from .. import platform
from .ops import future_mask

_CHUNK = 64  # Tokens that are solved together.


def recurrent(
    q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor, state: Tensor, states: Tensor
) -> Tensor:
    """The outputs. `states` takes the state after *each* token, so that any can be the last.

    Inputs are [token and head, 1, size], where exp(g) and beta have size 1, and v is used up.
    The state is [head, key, value], and may be one of `states`.
    """
    parts, heads = (k, v, decay, (k * beta).mT, states), state.shape[0]
    tokens = [parts] if q.shape[0] == heads else zip(*(part.split(heads) for part in parts))
    for key, value, kept, weighted, after in tokens:
        state = torch.mul(state, kept, out=after)
        state.addcmul_(weighted, value.baddbmm_(key, state, alpha=-1))
    return torch.bmm(q, states)


def chunked(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """The outputs and the last state, for many tokens. Inputs are [token, head, size].

    What a token writes to the state, beta (v - k S), depends on what those before it wrote.
    Within a chunk that is a triangular system, which is solved for all chunks at once. Only the
    state's passage from chunk to chunk is left to a loop.
    """
    tokens = len(q)
    q, k, v, g, beta = map(_in_chunks, (q, k, v, g, beta))
    g, future = g.cumsum(2), future_mask(_CHUNK, _CHUNK, q.device)
    # Masked before exp, since the differences above the diagonal are positive and overflow.
    decay = (g - g.mT).masked_fill_(future, -torch.inf).exp_()
    solver = platform.invert_unit_lower((k @ k.mT).mul_(decay).mul_(beta)).mul_(beta.mT)

    remaining, total = g.exp(), g[:, :, -1:]
    writes = solver @ v  # As if the chunk began with an empty state. The loop corrects that.
    overlap = (solver * remaining.mT) @ k
    lasting, kept = (k * (total - g).exp()).mT, total.exp()
    states = state.new_empty(len(q) + 1, *state.shape)
    states[0] = state
    for chunk, after in enumerate(states[1:].unbind()):
        written = writes[chunk].baddbmm_(overlap[chunk], state, alpha=-1)
        state = torch.mul(state, kept[chunk], out=after).baddbmm_(lasting[chunk], written)

    outputs = ((q @ k.mT).mul_(decay) @ writes).addcmul_(q @ states[:-1], remaining)
    return outputs.transpose(1, 2).flatten(0, 1)[:tokens], state


def _in_chunks(x: Tensor) -> Tensor:
    """[chunk, head, token, size]. Padding has g and beta of 0, so it leaves the state alone."""
    if missing := -len(x) % _CHUNK:
        x = functional.pad(x, (0, 0, 0, 0, 0, missing))
    return x.unflatten(0, (-1, _CHUNK)).transpose(1, 2).contiguous()
