"""The gated delta rule. All of it is in fp32, since state, decay and output overflow fp16.

For each token, a head's state S (key size by value size) becomes

    S = exp(g) S;    S = S + k' beta (v - k S);    output = q S
"""

from __future__ import annotations

import functools

import torch
from torch import Tensor
from torch.nn import functional

_SPAN = 64  # Tokens that are solved together.


def by_token(
    q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor, state: Tensor, trail: Tensor
) -> Tensor:
    """The outputs. `trail` is given the state after *each* token, so that any can be the last.

    Inputs are [token and head, 1, size], where exp(g) and beta have size 1, and v is used up.
    The state is [head, key, value], and may be one of the trail's.
    """
    parts, heads = (k, v, decay, (k * beta).mT, trail), state.shape[0]
    tokens = [parts] if q.shape[0] == heads else zip(*(part.split(heads) for part in parts))
    for key, value, kept, weighted, after in tokens:
        state = torch.mul(state, kept, out=after)
        state.addcmul_(weighted, value.baddbmm_(key, state, alpha=-1))
    return torch.bmm(q, trail)


def by_span(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """The outputs and the last state, for many tokens. Inputs are [token, head, size].

    What a token writes to the state, beta (v - k S), depends on what those before it wrote.
    Within a span that is a triangular system, which is solved for all spans at once. Only the
    state's passage from span to span is left to a loop.
    """
    tokens = len(q)
    q, k, v, g, beta = map(_in_spans, (q, k, v, g, beta))
    g = g.cumsum(2)
    # Masked before exp, since the differences above the diagonal are positive and overflow.
    fading = (g - g.mT).masked_fill_(_future(q.device), -torch.inf).exp_()
    solver = _invert((k @ k.mT).mul_(fading).mul_(beta)).mul_(beta.mT)

    remaining, total = g.exp(), g[:, :, -1:]
    writes = solver @ v  # As if the span began with an empty state. The loop corrects that.
    overlap = (solver * remaining.mT) @ k
    lasting, kept = (k * (total - g).exp()).mT, total.exp()
    states = state.new_empty(len(q) + 1, *state.shape)
    states[0] = state
    for span, after in enumerate(states[1:].unbind()):
        written = writes[span].baddbmm_(overlap[span], state, alpha=-1)
        state = torch.mul(state, kept[span], out=after).baddbmm_(lasting[span], written)

    outputs = ((q @ k.mT).mul_(fading) @ writes).addcmul_(q @ states[:-1], remaining)
    return outputs.transpose(1, 2).flatten(0, 1)[:tokens], state


def _in_spans(x: Tensor) -> Tensor:
    """[span, head, token, size]. Padding has g and beta of 0, so it leaves the state alone."""
    if missing := -len(x) % _SPAN:
        x = functional.pad(x, (0, 0, 0, 0, 0, missing))
    return x.unflatten(0, (-1, _SPAN)).transpose(1, 2).contiguous()


def _invert(matrices: Tensor) -> Tensor:
    """The inverse of I + the part below the diagonal. The card has no `solve_triangular`.

    Inverted diagonal blocks are joined in pairs until one is left. Summing powers would be
    shorter, but loses every digit when a key repeats.
    """
    flat = matrices.flatten(0, 1)
    first, *corners = _corners(flat.device)
    inverse = torch.eye(_SPAN, device=flat.device) - flat * first
    for corner in corners:
        inverse = torch.baddbmm(inverse, inverse @ (flat * corner), inverse, alpha=-1)
    return inverse.view_as(matrices)


@functools.cache
def _future(device: torch.device) -> Tensor:
    return torch.ones(_SPAN, _SPAN, dtype=torch.bool).triu(1).to(device)


@functools.cache
def _corners(device: torch.device) -> list[Tensor]:
    """For diagonal blocks of size 2, 4 and so on: a mask of their lower left quarters."""
    masks = []
    for level in range(_SPAN.bit_length() - 1):
        half = torch.arange(_SPAN) >> level
        masks.append(((half[:, None] == half + 1) & (half % 2 == 0)).to(device, torch.float32))
    return masks
