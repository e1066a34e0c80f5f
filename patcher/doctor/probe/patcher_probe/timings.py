"""Measure one card's prices. patcher/doctor/prices.py defines each, under the same name."""

from __future__ import annotations

from pathlib import Path
from typing import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from . import card, kernels
from .card import seconds
from .journal import Step

MICRO, GIGA, TERA = 1e-6, 1e9, 1e12
_PRICES: list[tuple[Callable[[], float], str]] = []


def steps(folder: Path, broken: list[str]) -> list[Step]:
    """An operation that is `broken` has no price, and may hang if it is run again."""
    usable = [price for price, needs in _PRICES if needs not in broken]
    measuring = [Step(price.__name__, price, optional=True) for price in usable]
    return [Step("opening", card.open_card, vital=True), *measuring]


def _price(needs: str = "") -> Callable[[Callable[[], float]], None]:
    return lambda measure: _PRICES.append((measure, needs))


def _random(*shape: int, dtype: torch.dtype = torch.float16) -> Tensor:
    """Not zeros, on which a card draws less power and may run faster."""
    return torch.randn(shape, device=card.DEVICE).to(dtype)


def _large(size: int) -> int:
    return size // card.SHRINK


def _matmul_tflops(a: Tensor, b: Tensor) -> float:
    return float(2 * a.numel() * b.shape[-1] / seconds(lambda: a @ b) / TERA)


def _linear_gb_s(linear: Callable[[Tensor, Tensor], Tensor], rows: int, outputs: int) -> float:
    x, weight = _random(rows, 2048), _random(_large(outputs), 2048)
    return float(weight.nbytes / seconds(lambda: linear(x, weight)) / GIGA)


def _experts_gb_s(take: Callable[[Tensor, Tensor], Tensor]) -> float:
    experts = _random(256, _large(256), 2048)
    ids = torch.arange(5, 256, 32, device=card.DEVICE)
    return float(take(experts, ids).nbytes / seconds(lambda: take(experts, ids)) / GIGA)


@_price()
def launch_us() -> float:
    x, y = _random(1024), torch.zeros(1024, dtype=torch.float16, device=card.DEVICE)
    return seconds(lambda: x.add_(y)) / MICRO


@_price()
def view_us() -> float:
    x = _random(1024)
    return seconds(lambda: x.view(8, 128)) / MICRO


@_price()
def synchronise_us() -> float:
    return seconds(_random(1).item) / MICRO


@_price()
def copy_gb_s() -> float:
    source = _random(_large(128 << 20))
    copy = torch.empty_like(source)
    return float(2 * source.nbytes / seconds(lambda: copy.copy_(source)) / GIGA)


@_price()
def elementwise_gb_s() -> float:
    a, b = _random(2, _large(4096), 1024, dtype=torch.float32)
    return float(3 * a.nbytes / seconds(lambda: a + b) / GIGA)


@_price()
def broadcast_gb_s() -> float:
    x = _random(_large(49152), 512, dtype=torch.float32)
    return float(6 * x.nbytes / seconds(lambda: x.sub_(x.amax(-1, True)).exp_().sum(-1)) / GIGA)


@_price()
def softmax_gb_s() -> float:
    x = _random(_large(2048), 8192)
    return float(2 * x.nbytes / seconds(lambda: x.softmax(-1)) / GIGA)


@_price()
def index_gb_s() -> float:
    return _experts_gb_s(lambda experts, ids: experts[ids])


@_price()
def index_select_gb_s() -> float:
    return _experts_gb_s(lambda experts, ids: experts.index_select(0, ids))


@_price()
def host_copy_gb_s() -> float:
    source = torch.ones(_large(64 << 20), dtype=torch.uint8)
    return float(source.nbytes / seconds(lambda: source.to(card.DEVICE, copy=True)) / GIGA)


@_price()
def matmul_tflops() -> float:
    return _matmul_tflops(_random(_large(2048), 2560), _random(2560, _large(18432)))


@_price()
def matmul_transposed_tflops() -> float:
    return _matmul_tflops(_random(_large(2048), 5120), _random(_large(11008), 5120).T)


@_price()
def matmul_fp32_tflops() -> float:
    a, b = (_random(_large(rows), 5120, dtype=torch.float32) for rows in (2048, 11008))
    return _matmul_tflops(a, b.T)


@_price()
def matmul_odd_tflops() -> float:
    return _matmul_tflops(_random(_large(2048) - 1, 2560), _random(2560, _large(18432)))


@_price()
def matmul_batched_tflops() -> float:
    return _matmul_tflops(_random(_large(256), 256, 2048), _random(_large(256), 2048, 256))


@_price()
def one_row_gb_s() -> float:
    return _linear_gb_s(F.linear, 1, 37984)


@_price()
def one_row_input_us() -> float:
    x, weight = _random(1, 2048), _random(256, 2048)
    return seconds(lambda: F.linear(x, weight)) / 2048 / MICRO


@_price()
def few_rows_gb_s() -> float:
    return _linear_gb_s(F.linear, 8, 65792)


@_price()
def few_rows_input_us() -> float:
    x, weight = _random(8, _large(32768)), _random(_large(32768), 256)
    return seconds(lambda: x @ weight) / len(weight) / MICRO


@_price(needs="ixformer's silu_and_mul (fp16)")
def vendor_launch_us() -> float:
    gate_up, out, kernel = _random(8, 256), _random(8, 128), kernels.vendor().silu_and_mul
    return seconds(lambda: kernel(gate_up, out)) / MICRO


@_price(needs="ixformer's linear (fp16)")
def vendor_linear_gb_s() -> float:
    return _linear_gb_s(kernels.vendor().linear, 1, 3072)


@_price(needs="ixformer's paged attention (fp16)")
def paged_attention_token_us() -> float:
    tokens = _large(8192)
    query = _random(1, kernels.HEADS, kernels.HEAD)
    caches = kernels.paged(*_random(2, tokens, kernels.HEAD))
    table = torch.arange(tokens // kernels.BLOCK, device=card.DEVICE)[None]
    return seconds(kernels.paged_attention(query, caches, table, (tokens,))) / tokens / MICRO


@_price(needs="ixformer's flash_attn_func (fp16)")
def flash_attention_tflops() -> float:
    tokens, kernel = _large(4096), kernels.vendor().flash_attn_func
    query, key, value = (_random(1, tokens, heads, kernels.HEAD) for heads in (kernels.HEADS, 1, 1))
    flops = 2 * tokens**2 * kernels.HEADS * kernels.HEAD  # Two matmuls, on half of the scores.
    return flops / seconds(lambda: kernel(query, key, value, 0.0, kernels.SCALE, True)) / TERA
