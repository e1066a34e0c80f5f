"""Norms, activations and other operations on each row alone. Their price is their launches."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from vllm import _custom_ops

from .forms import Calls, Examples, Form, operation

_EPSILON = 0.5  # Of the examples: so large that a form which ignores it is seen to be wrong.


def _row_counts(examples: Examples) -> tuple[int, int]:
    return 1, examples.length(64)


def _inverse_rms(x: Tensor, epsilon: float) -> Tensor:
    """1 / sqrt(mean of squares + epsilon) of each fp32 row."""
    return (x * x).mean(-1, keepdim=True).add_(epsilon).rsqrt_()


def _inverse_rms_by_norm(x: Tensor, epsilon: float) -> Tensor:
    norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return norm.mul_(norm).div_(x.shape[-1]).add_(epsilon).rsqrt_()


@operation(plain=_inverse_rms, vector_norm=_inverse_rms_by_norm, likely="vector_norm")
def inverse_rms(form: Form, examples: Examples) -> Calls:
    shape = examples.length(4096), 16, examples.config.linear_key_head_dim
    yield partial(form, examples.random(*shape, dtype=torch.float32)[:, :8], _EPSILON)


def _mirrored_rms_norm(pairs: Tensor, weight: Tensor | None, epsilon: float) -> Tensor:
    """The RMS norm of [..., 2, size] in fp32, where each row is followed by its negative."""
    normed = pairs * _inverse_rms(pairs, epsilon)
    return normed if weight is None else normed.mul_(weight)


def _mirrored_layer_norm(pairs: Tensor, weight: Tensor | None, epsilon: float) -> Tensor:
    """A pair's mean is 0, so its layer norm is its RMS norm. No other kernel does that in fp32."""
    return torch.layer_norm(pairs, pairs.shape[-2:], weight, None, epsilon)


@operation(plain=_mirrored_rms_norm, layer_norm=_mirrored_layer_norm, likely="layer_norm")
def mirrored_rms_norm(form: Form, examples: Examples) -> Calls:
    for size in (examples.config.linear_key_head_dim, examples.config.linear_value_head_dim):
        x = examples.random(16, 1, size, dtype=torch.float32) * 1e5  # Beyond fp16.
        for weight in (None, examples.random(2, size, dtype=torch.float32)):
            yield partial(form, torch.cat([x, -x], 1), weight, _EPSILON * 1e10)


def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    centred = x - x.mean(-1, keepdim=True)
    return centred.mul_(_inverse_rms(centred, epsilon)).mul_(weight).add_(bias)


def _fused_layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return torch.layer_norm(x, weight.shape, weight, bias, epsilon)


@operation(plain=_layer_norm, fused=_fused_layer_norm, likely="fused")
def layer_norm(form: Form, examples: Examples) -> Calls:
    if examples.image_heads:  # Only the vision tower has it, in fp32.
        x = examples.random(examples.length(2048), examples.config.hidden_size, dtype=torch.float32)
        yield partial(form, x + 1, x[0], x[1], _EPSILON)


def _rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    exact = x.float()
    return (exact * _inverse_rms(exact, epsilon)).mul_(weight).to(x.dtype)


def _vendors_rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    x = x.contiguous()
    normed = torch.empty_like(x)
    _custom_ops.rms_norm(normed, x, weight, epsilon)
    return normed


@operation(plain=_rms_norm, vendor=_vendors_rms_norm, likely="vendor")
def rms_norm(form: Form, examples: Examples) -> Calls:
    config = examples.config
    for rows in _row_counts(examples):
        for shape in ([config.hidden_size], [examples.num_heads, config.head_dim]):
            x = examples.random(rows, *shape)
            x[-1] *= 300  # Its squares are beyond fp16.
            yield partial(form, x, examples.random(shape[-1]), _EPSILON)


def _add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """Add x to the residual, and return the sum's norm. x is used up."""
    return _rms_norm(residual.add_(x), weight, epsilon)


def _vendors_add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    _custom_ops.fused_add_rms_norm(x, residual, weight, epsilon)
    return x


@operation(plain=_add_rms_norm, vendor=_vendors_add_rms_norm, likely="vendor")
def fused_add_rms_norm(form: Form, examples: Examples) -> Calls:
    size = examples.config.hidden_size
    for rows in _row_counts(examples):
        x, residual = examples.random(2, rows, size)
        yield partial(form, x, residual, examples.random(size), _EPSILON)
        yield residual.detach  # So that the changed residual is compared too.


def _silu_and_mul(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, 1)
    return functional.silu(gate).mul_(up)


def _vendors_silu_and_mul(gate_up: Tensor) -> Tensor:
    rows, width = gate_up.shape
    product = gate_up.new_empty(rows, width // 2)
    _custom_ops.silu_and_mul(product, gate_up)
    return product


@operation(plain=_silu_and_mul, vendor=_vendors_silu_and_mul, likely="vendor")
def silu_and_mul(form: Form, examples: Examples) -> Calls:
    widths = [examples.config.hidden_size, *(it[0, ..., 0].numel() for it in examples.experts)]
    for width in widths:
        for rows in (1, 8):
            yield partial(form, examples.random(rows, 2 * width))


def _multiply_add(base: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    """base + x y, with broadcasting. `out` may be the base."""
    return torch.add(base, x * y, out=out)


def _addcmul(base: Tensor, x: Tensor, y: Tensor, out: Tensor) -> Tensor:
    return torch.addcmul(base, x, y, out=out)


@operation(plain=_multiply_add, addcmul=_addcmul, likely="addcmul")
def multiply_add(form: Form, examples: Examples) -> Calls:
    size = examples.config.hidden_size
    for rows in (4, examples.length(1024)):
        base = examples.random(rows, size, dtype=torch.float32)
        yield partial(form, base, examples.random(rows, size), base[0].clone(), base)


def _top_k(logits: Tensor, values: Tensor, ids: Tensor) -> None:
    """Fill `values` and `ids` with each row's largest logits, in any order."""
    torch.topk(logits, ids.shape[1], out=(values, ids))


def _unsorted_top_k(logits: Tensor, values: Tensor, ids: Tensor) -> None:
    torch.topk(logits, ids.shape[1], sorted=False, out=(values, ids))


@operation(plain=_top_k, unsorted=_unsorted_top_k, likely="unsorted")
def top_k(form: Form, examples: Examples) -> Calls:
    def chosen(logits: Tensor, values: Tensor, ids: Tensor) -> Tensor:
        form(logits, values, ids)
        return torch.cat([values, logits.gather(1, ids)], 1).sort().values

    for rows in _row_counts(examples) if examples.experts else ():
        logits = examples.random(rows, examples.config.num_experts)
        values = logits.new_zeros(rows, examples.config.num_experts_per_tok)
        yield partial(chosen, logits, values, values.long())
