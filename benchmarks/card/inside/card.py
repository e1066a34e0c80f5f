"""Let torch's meta device pass for the card: "cuda" means it, and its tensors say they are CUDA."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._device import _device_constructors

from ..trace import RANKS
from .collectives import pretend_ranks
from .kernels import pretend_kernels
from .recorder import Recorder

_FACTORIES = ("empty", "zeros", "ones", "full", "arange", "eye", "rand", "randn", "randint")
_CARD_BYTES = 32 << 30


@contextlib.contextmanager
def pretend_card() -> Iterator[Recorder]:
    recorder = Recorder()
    _pretend_cuda(recorder)
    pretend_ranks(recorder)
    pretend_kernels(recorder)
    with recorder:
        yield recorder


def _pretend_cuda(recorder: Recorder) -> None:
    for name in ("set_device", "empty_cache", "reset_peak_memory_stats"):
        setattr(torch.cuda, name, lambda *args, **options: None)
    torch.cuda.synchronize = lambda device=None: recorder.note("host.synchronise")
    torch.cuda.device_count = lambda: RANKS
    torch.cuda.current_device = lambda: "meta"
    torch.cuda.max_memory_allocated = lambda device=None: 0
    torch.cuda.mem_get_info = lambda device=None: (_CARD_BYTES, _CARD_BYTES)
    torch.Generator = _Generator
    torch.Tensor.is_cuda = property(lambda self: self.is_meta)
    torch.Tensor.cuda = lambda self, device=None, **options: self.to("meta", **options)
    torch.Tensor.pin_memory = lambda self: self
    torch.Tensor.to = _on_meta(torch.Tensor.to)
    for name in ("__getitem__", "__setitem__"):
        setattr(torch.Tensor, name, _uploading_indices(getattr(torch.Tensor, name)))
    _device_constructors()  # `with device:` knows the factories by identity, and caches them.
    for name in _FACTORIES:
        setattr(torch, name, _on_meta(getattr(torch, name)))
    for name in ("tensor", "as_tensor"):
        setattr(torch, name, _on_meta(_uploading(getattr(torch, name))))


class _Generator(torch.Generator):  # type: ignore[misc]
    """The meta device has no generator, and draws nothing from the one that it is given."""

    def __new__(cls, device: Any = None) -> Any:
        return super().__new__(cls)


def _on_meta(function: Callable[..., Any]) -> Callable[..., Any]:
    def moved(value: Any) -> Any:
        is_card = isinstance(value, str | torch.device) and str(value).startswith("cuda")
        return "meta" if is_card else value

    @functools.wraps(function)
    def call(*args: Any, pin_memory: bool = False, **options: Any) -> Any:
        return function(*map(moved, args), **{key: moved(one) for key, one in options.items()})

    return call


def _uploading(function: Callable[..., Any]) -> Callable[..., Any]:
    """Asked for a meta tensor, torch would drop the data before the recorder saw it."""

    @functools.wraps(function)
    def call(data: Any, *args: Any, device: Any = None, **options: Any) -> Any:
        tensor = function(data, *args, **options)
        return tensor if device is None else tensor.to(device)

    return call


def _uploading_indices(function: Callable[..., Any]) -> Callable[..., Any]:
    """A list as an index is uploaded too, and the host waits for that."""

    def uploaded(part: Any) -> Any:
        return torch.tensor(part, device="meta") if part and isinstance(part[0], int) else part

    def call(tensor: torch.Tensor, index: Any, *value: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        if tensor.is_meta and list in map(type, parts):
            index = tuple(uploaded(part) if isinstance(part, list) else part for part in parts)
        return function(tensor, index, *value)

    return call
