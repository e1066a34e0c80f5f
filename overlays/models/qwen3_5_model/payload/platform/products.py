"""Matrix products, and the copies that bring their operands together."""

from __future__ import annotations

import functools
import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from vllm.distributed import get_tp_group

from .forms import Calls, Examples, Form, operation

DEFAULT_DTYPE = torch.float16  # The card's matmul is made for it.
ALIGNMENT = 8  # fp16 matmul is slow unless its sizes are multiples of this.
SECTIONS = 8
_FEW_ROWS = 64  # From about here on, ixformer was no faster than torch.
_MANY_ROWS = 1024  # From here on, transposing a weight costs less than it saves.


def aligned(size: Any) -> Any:
    return size + -size % ALIGNMENT


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """[token, in] by a weight that is stored as [out, in]."""
    rows = x.shape[0]
    if rows == 1:
        return linear_one_row(x, weight)
    if rows % 2:
        return _padded(linear, x, weight)
    if rows <= _FEW_ROWS:
        return linear_few_rows(x, weight)
    return linear_many_rows(x, weight) if rows >= _MANY_ROWS else _linear(x, weight)


def matmul(x: Tensor, weight: Tensor) -> Tensor:
    """[token, in] by a weight that is stored as [in, out]."""
    rows = x.shape[0]
    if rows == 1:
        return matmul_one_row(x, weight)
    if rows % 2:
        return _padded(matmul, x, weight)
    return matmul_few_rows(x, weight) if rows <= _FEW_ROWS else torch.mm(x, weight)


def in_sections(x: Tensor, weight: Tensor, scale: float = 1) -> Tensor:
    """x times [in, out], as a batch of products over sections of the inputs.

    One product with few results and very many inputs would leave most of the card idle.
    """
    (rows, inputs), outputs = x.shape, weight.shape[1]
    count = math.gcd(inputs, SECTIONS) if inputs > 32 * rows else 1
    parts = x.new_empty(count, rows, outputs)
    sections = x.unflatten(1, (count, -1)).transpose(0, 1), weight.unflatten(0, (count, -1))
    parts.baddbmm_(*sections, beta=0, alpha=scale)
    return parts.sum(0) if count > 1 else parts[0]


def _padded(product: Form, x: Tensor, weight: Tensor) -> Tensor:
    """Add a row for the product's sake. The card takes 17 times as long for an odd number."""
    return product(torch.cat([x, x[:1]]), weight)[:-1]


def _vendors_linear(x: Tensor, weight: Tensor) -> Tensor:
    return _ixformer().linear(x, weight, None)


@functools.cache
def _ixformer() -> Any:
    from ixformer import functions  # Another vendor's image lacks it, and the form then fails.

    return functions


def _linear(x: Tensor, weight: Tensor) -> Tensor:
    return torch.mm(x, weight.T)


def _transposing_linear(x: Tensor, weight: Tensor) -> Tensor:
    """Large products are nearly twice as fast with the weight as [in, out]."""
    return torch.mm(x, weight.T.contiguous())


@operation(
    plain=_linear,
    padded=partial(_padded, _linear),
    vendor=_vendors_linear,
    likely="vendor",
)
def linear_one_row(form: Form, examples: Examples) -> Calls:
    for weight in [*examples.matrices, *_chosen_experts(examples, 2)]:
        yield partial(form, examples.random(1, weight.shape[1]), weight)


@operation(plain=_linear, vendor=_vendors_linear, likely="vendor")
def linear_few_rows(form: Form, examples: Examples) -> Calls:
    all_experts = [experts[:2].flatten(0, 2) for experts in examples.experts]
    for weight in [*examples.matrices, *all_experts]:
        for rows in (2, 8, examples.length(_FEW_ROWS)):
            yield partial(form, examples.random(rows, weight.shape[1]), weight)


@operation(plain=_linear, transposing=_transposing_linear, likely="transposing")
def linear_many_rows(form: Form, examples: Examples) -> Calls:
    head_rows = -(-examples.config.vocab_size // get_tp_group().world_size)
    for weight in examples.matrices:
        if len(weight) != head_rows:  # The LM head gets few rows.
            yield partial(form, examples.random(examples.length(2048), weight.shape[1]), weight)


@operation(plain=torch.mm, padded=partial(_padded, torch.mm), likely="plain")
def matmul_one_row(form: Form, examples: Examples) -> Calls:
    for weight in _chosen_experts(examples, 1):
        yield partial(form, examples.random(1, len(weight)), weight)


@operation(plain=torch.mm, sections=in_sections, likely="sections")
def matmul_few_rows(form: Form, examples: Examples) -> Calls:
    for experts in examples.experts:
        down = experts[2].flatten(0, 1)
        yield partial(form, examples.random(8, len(down)), down)


def _chosen_experts(examples: Examples, parts: int) -> list[Tensor]:
    """Matrices of the size that one token's experts have together."""
    return [
        experts[:parts, : examples.config.num_experts_per_tok + 1].flatten(0, 2)
        for experts in examples.experts
    ]


def _select(source: Tensor, ids: Tensor) -> Tensor:
    """Of [part, row, ...], the rows with these ids, in every part."""
    return source.index_select(1, ids)


def _index(source: Tensor, ids: Tensor) -> Tensor:
    return source[:, ids].contiguous()


def _wide(gather: Form, source: Tensor, ids: Tensor) -> Tensor:
    """torch works out an address for each element, so larger elements should move faster."""
    return gather(source.view(torch.int64), ids).view(source.dtype)


_GATHERS: dict[str, Form] = {
    "plain": _select,
    "index": _index,
    "wide_select": partial(_wide, _select),
    "wide_index": partial(_wide, _index),
}


@operation(**_GATHERS, likely="wide_index")
def gather_experts(form: Form, examples: Examples) -> Calls:
    for experts in examples.experts:
        count = examples.config.num_experts_per_tok + 1
        yield partial(form, experts, examples.indices(count, experts.shape[1]))


@operation(**_GATHERS, likely="wide_index")
def gather_rows(form: Form, examples: Examples) -> Calls:
    rows = examples.length(4096)
    source = examples.random(2, rows, examples.config.hidden_size)
    yield partial(form, source, examples.indices(rows, rows))


def invert_unit_lower(lower: Tensor) -> Tensor:
    """The inverse of I + the part below the diagonal. The card has no `solve_triangular`.

    Inverted diagonal blocks are joined in pairs until one is left, so the size is a power of 2.
    Summing powers would be shorter, but loses every digit when a key repeats.
    """
    size = lower.shape[-1]
    first, *corners = _corners(size, lower.device)
    inverse = torch.eye(size, device=lower.device) - lower * first
    for corner in corners:
        inverse = torch.baddbmm(inverse, inverse @ (lower * corner), inverse, alpha=-1)
    return inverse


@functools.cache
def _corners(size: int, device: torch.device) -> list[Tensor]:
    """For diagonal blocks of size 2, 4 and so on: a mask of their lower left quarters."""
    halves = (torch.arange(size) >> level for level in range(size.bit_length() - 1))
    return [((n[:, None] == n + 1) & (n % 2 == 0)).to(device, torch.float32) for n in halves]
