"""Stand-in cards that hang, miscompute, raise or crash, as PATCHER_BAD_CARDS asks.

The variable lists CARD:FAULT:OPERATION between commas. The operation is one of aten's, or
`all_reduce`, or `ipc` for an all-reduce with ENABLE_CUSTOM_IPC=1.
"""

from __future__ import annotations

import os
import signal
import threading
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten


def spoil_cards(module: Any, faults: str) -> None:
    """A process meets a card's faults from the moment that it takes that card."""
    set_device = module.cuda.set_device

    def take(device: Any) -> None:
        set_device(device)
        index = device if isinstance(device, int) else torch.device(device).index or 0
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        card = visible.split(",")[index].strip() if visible else str(index)
        listed = (fault.split(":") for fault in faults.split(","))
        if own := {name: fault for where, fault, name in listed if where in (card, "all")}:
            BadCard(own).__enter__()
            uses_ipc = os.environ.get("ENABLE_CUSTOM_IPC") == "1"
            if fault := own.get("all_reduce") or (uses_ipc and own.get("ipc")):
                _spoil_all_reduce(fault)

    module.cuda.set_device = take


class BadCard(TorchDispatchMode):
    def __init__(self, faults: dict[str, str]) -> None:
        super().__init__()
        self._faults = faults

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if fault := self._faults.get(op.overloadpacket.__name__):
            _strike(fault, tree_flatten(result)[0][0])
        return result


def _spoil_all_reduce(fault: str) -> None:
    all_reduce = torch.distributed.all_reduce

    def spoilt(tensor: torch.Tensor, *args: Any, **options: Any) -> Any:
        if tensor.is_floating_point():  # The ranks also sum integers as they meet, on the CPU.
            _strike(fault, tensor)
        return all_reduce(tensor, *args, **options)

    torch.distributed.all_reduce = spoilt


def _strike(fault: str, tensor: torch.Tensor) -> None:
    if fault == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A process in the driver doesn't hear it.
        threading.Event().wait()
    elif fault == "crash":
        os.kill(os.getpid(), signal.SIGKILL)  # Any other deadly signal could leave a core file.
    elif fault == "error":
        raise RuntimeError("the stand-in card reports an error")
    elif fault == "full":
        raise torch.cuda.OutOfMemoryError("the stand-in card is out of memory")
    elif tensor.numel():
        last = (-1,) * tensor.dim()  # One value alone, as a bad cell of memory would spoil.
        value = tensor[last].item()
        tensor[last] = not value if tensor.dtype == torch.bool else (7 if value < 0 else -7)
