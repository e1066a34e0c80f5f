"""The modules that the tree imports from the vendor's libraries, and what each holds."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch

from . import kernels
from .device import TRITON_FOLDERS


def _all_reduce(tensor: torch.Tensor, group: Any = None, async_op: bool = False) -> None:
    # gloo's own threads write the result, and may not write to an inference tensor.
    with torch.inference_mode(False):
        total = tensor.clone()
        torch.distributed.all_reduce(total, group=group)
    tensor.copy_(total)


_MASKS = {
    "AttentionBias": object,
    "BlockDiagonalMask": kernels.BlockDiagonalMask,
    "BlockDiagonalCausalMask": kernels.BlockDiagonalCausalMask,
    "LowerTriangularMaskWithTensorBias": kernels.AlibiMask,
}

MODULES: dict[str, dict[str, Any]] = {
    "ixformer.functions": kernels.IXFORMER,
    "ixformer.distributed": {"all_reduce": _all_reduce, "_distributed": None},
    "ixformer.contrib.torch.extension.ixformer_torch.distributed": {
        "create_ixformer_group_from_pg": lambda group: group
    },
    "ixformer.contrib.xformers.ops": {
        "memory_efficient_attention_forward": kernels.prefill_attention
    },
    "ixformer.contrib.xformers.ops.fmha": {"flash": SimpleNamespace(FwOp=object)},
    "ixformer.contrib.xformers.ops.fmha.attn_bias": _MASKS,
    "xformers.ops": {"memory_efficient_attention_forward": kernels.prefill_attention},
    "xformers.ops.fmha.attn_bias": _MASKS,
    # The tree all-reduces CPU tensors through this library.
    "intel_extension_for_pytorch": {"distributed": SimpleNamespace(all_reduce=_all_reduce)},
    # Triton's kernels can be defined, but not launched: they are reported to hang the card.
    "triton": {"__version__": "2.3.1", "jit": lambda kernel: None, "KernelInterface": object},
    "triton.language": {"constexpr": object, "dtype": type("dtype", (), {})},
    "triton.runtime.cache": {"FileCacheManager": object, **dict.fromkeys(TRITON_FOLDERS)},
    # Some releases import OpenCV at once, and use it only for videos.
    "cv2": {},
    # outlines imports pyairports, whose only remaining release was uploaded long afterwards.
    "pyairports.airports": {"AIRPORT_LIST": []},
}
