"""ixformer's kernels, and those compiled into a tree. Each is noted as one operation."""

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from patcher_standin import libraries
from torch import Tensor

from .execution import tensors_in
from .recorder import Recorder


def pretend_kernels(recorder: Recorder) -> None:
    for module, members in libraries.MODULES.items():
        for name, standin in members.items():
            if module in ("ixformer", "ixformer.functions") or name in _IXFORMER:
                result = _IXFORMER.get(name, standin)
                members[name] = _noted(recorder, f"ixformer.{name}", result)
    _pretend_compiled(recorder)


def _pretend_compiled(recorder: Recorder) -> None:
    vllm = importlib.util.find_spec("vllm")
    assert vllm is not None
    for name, result in _COMPILED.items():
        file, function = name.split(".")
        if Path(str(vllm.origin)).with_name(f"{file}.so").exists():
            module = sys.modules.setdefault(f"vllm.{file}", ModuleType(f"vllm.{file}"))
            setattr(module, function, _noted(recorder, name, result))


def _noted(recorder: Recorder, name: str, result: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        with recorder.paused():
            given = result(*args, **options)
            numbers = _NUMBERS[name](*args, **options) if name in _NUMBERS else ()
        made = tensors_in([given])
        read = [one for one in tensors_in([*args, *options.values()]) if one is not given]
        recorder.note(name, read, made, numbers)
        return given

    return call


def _in_place(*args: Any, **options: Any) -> None:
    pass


def _linear(x: Tensor, weight: Tensor, bias: Any = None, output: Any = None) -> Tensor:
    if x.shape[-1] != weight.shape[1]:
        raise RuntimeError(f"linear can't multiply {list(x.shape)} by {list(weight.shape)}T")
    return x.new_empty(*x.shape[:-1], len(weight)) if output is None else output


def _is_causal(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0,
    softmax_scale: Any = None,
    causal: int = 0,
) -> list[int]:
    return [int(causal)]


def _floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape or like.shape, dtype=torch.float32)


# What each kernel returns. For one that isn't here, its stand-in is asked.
_IXFORMER: dict[str, Callable[..., Any]] = {
    "linear": _linear,
    "flash_attn_func": lambda q, *args, **options: q.new_empty(q.shape),
    "all_reduce": _in_place,
    "silu_and_mul": _in_place,
    "rms_norm": _in_place,
    "fused_add_rms_norm": _in_place,
    "vllm_rotary_embedding_neox": _in_place,
    "vllm_cache_ops_reshape_and_cache": _in_place,
    "vllm_single_query_cached_kv_attention": _in_place,
}
_NUMBERS: dict[str, Callable[..., list[int]]] = {
    "ixformer.flash_attn_func": _is_causal,
    "ixformer.vllm_single_query_cached_kv_attention": lambda *args: args[7].tolist(),  # Lengths.
}
# The compiled kernels whose times are published, by file and function.
_COMPILED: dict[str, Callable[..., Any]] = {
    "corex_moe_direct_routed.w13": lambda x, w, ids: x.new_empty(len(ids), w.shape[1]),
    "corex_moe_direct_routed.w2_reduce": lambda a, w, ids, shares: a.new_empty(1, w.shape[1]),
    "corex_moe_weight_gather.gather": lambda w13, w2, ids: (w13[ids], w2[ids]),
    "corex_moe_exact_reduce.serial_float": lambda y, shares: y.new_empty(1, y.shape[1]),
    "corex_gdn_packed_decode.packed_decode": lambda state, *_: _floats(state[:, :, 0]),
    "corex_gdn_causal_conv.causal_conv_update": lambda state, x, taps: x.new_empty(x.shape),
    "corex_gdn_beta_decay.beta_decay": lambda b, *_: _floats(b, 2, *b.shape),
    "corex_gdn_qk_map.qk_map": lambda q, k, heads: _floats(q, 2, len(q), heads, q.shape[-1]),
    "corex_gdn_gated_norm.apply_inverse": lambda x, gate, *_: gate.new_empty(x.shape),
    "corex_attn_head_rms_norm.prepare": lambda x: (_floats(x), _floats(x)),
    "corex_attn_head_rms_norm.apply_inverse": lambda x, weight, _: weight.new_empty(x.shape),
    "corex_paged_kv_gather.gather": lambda keys, values, table, length: (
        _floats(keys, *values.shape[1:3], length),
        _floats(keys, values.shape[1], length, values.shape[2]),
    ),
}
