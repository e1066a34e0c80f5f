"""fp16 on a CPU, where torch 2.1 lacks many of its operations."""

from __future__ import annotations

from typing import Any, Callable, ClassVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map


def upcasting(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **options: Any) -> Any:
        with Upcasting():
            return function(*args, **options)

    return run


class Upcasting(TorchDispatchMode):
    """Runs a missing operation in fp32 and rounds the result, so that overflow still shows."""

    missing: ClassVar[set[Any]] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        has_half = any(getattr(argument, "dtype", None) == torch.float16 for argument in args)
        if not (has_half and op in self.missing):
            try:
                return op(*args, **kwargs)
            except RuntimeError as error:
                if "not implemented for 'Half'" not in str(error):
                    raise
                self.missing.add(op)
        if outs := [one.name for one in op._schema.arguments if one.is_out]:
            wide = _cast(kwargs, torch.float16, torch.float32)
            op(*_cast(args, torch.float16, torch.float32), **wide)
            results = tuple(kwargs[name].copy_(wide[name]) for name in outs)
            return results if len(outs) > 1 else results[0]
        result = op(*_cast(args, torch.float16, torch.float32), **kwargs)
        if op._schema.is_mutable:
            return args[0].copy_(result)
        return result if kwargs.get("dtype") else _cast(result, torch.float32, torch.float16)


def _cast(values: Any, old: torch.dtype, new: torch.dtype) -> Any:
    return tree_map(lambda v: v.to(new) if getattr(v, "dtype", None) == old else v, values)
