"""Put the kernels of kernels.cu in the place of ixformer's stand-ins."""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from ixformer import functions


def install() -> None:
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".cu"), f"{folder}/kernels.so"
        flags = "-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC"
        subprocess.run(["nvcc", *flags, source, "-o", built], check=True)
        library = ctypes.CDLL(built)

    def declare(name: str, integers: int, floats: int = 0) -> Callable[..., None]:
        """Pointers are integers too."""
        function = library[name]
        function.argtypes = [ctypes.c_int64] * integers + [ctypes.c_float] * floats
        return function

    norm, gated = declare("rms_norm", 6, 1), declare("silu_and_mul", 4)
    rope, store, attend = declare("rotate", 9), declare("write_kv", 10), declare("attend", 10, 1)
    at = torch.Tensor.data_ptr

    def rms_norm(x: Any, weight: Any, out: Any, epsilon: float) -> None:
        size = x.shape[-1]
        norm(at(x), 0, at(weight), at(out), x.numel() // size, size, epsilon)

    def fused_add_rms_norm(x: Any, residual: Any, weight: Any, epsilon: float) -> None:
        norm(at(x), at(residual), at(weight), at(x), *x.shape, epsilon)

    def silu_and_mul(x: Any, out: Any) -> None:
        gated(at(x), at(out), out.shape[1], out.numel())

    def rotate(positions: Any, q: Any, k: Any, size: int, table: Any, is_neox: bool) -> None:
        rope(*map(at, (positions, q, k, table)), *q.shape, k.shape[1], size, table.shape[1] // 2)

    def write_kv(k: Any, v: Any, keys: Any, values: Any, places: Any) -> None:
        tokens, heads, size = k.shape
        sizes = tokens, k.stride(0), v.stride(0), heads * size, keys.shape[3]
        store(*map(at, (k, v, keys, values, places)), *sizes)

    def paged(out: Any, q: Any, keys: Any, values: Any, *rest: Any) -> None:
        _, scale, tables, lengths, *_ = rest
        attend(*map(at, (out, q, keys, values, tables, lengths)), *q.shape, tables.shape[1], scale)

    vars(functions).update(
        linear=torch.nn.functional.linear,
        rms_norm=rms_norm,
        fused_add_rms_norm=fused_add_rms_norm,
        silu_and_mul=silu_and_mul,
        vllm_rotary_embedding_neox=rotate,
        vllm_cache_ops_reshape_and_cache=write_kv,
        vllm_single_query_cached_kv_attention=paged,
    )
