"""The tree's own speculation names the card directly, and copies its metrics on a side stream."""

from __future__ import annotations

import contextlib
from types import SimpleNamespace
from typing import Any


class _Immediate:
    """A stream or an event. On a CPU, work is done by the time its call returns."""

    def _nothing(self, *args: Any) -> None:
        pass

    wait_stream = record = synchronize = _nothing


def pretend_streams(package: Any) -> None:
    import torch

    cuda = torch.cuda
    cuda.Stream = cuda.Event = cuda.current_stream = _Immediate
    cuda.stream = contextlib.nullcontext
    cuda.nvtx.range_push = cuda.nvtx.range_pop = lambda *args: None
    # An attention backend asks for this when it is imported for a type. It never runs.
    cuda.get_device_properties = lambda device=None: SimpleNamespace(gcnArchName="")


def count_on_cpu(module: Any) -> None:
    sampler = module.SpecDecodeBaseSampler
    initialise = sampler.init_gpu_tensors
    sampler.init_gpu_tensors = lambda self, device: initialise(self, "cpu")


def look_up_on_cpu(module: Any) -> None:
    initialise = module.NGramWorker.init_device

    def on_cpu(self: Any) -> None:
        initialise(self)
        self.device = self._proposer._device = module.torch.device("cpu")

    module.NGramWorker.init_device = on_cpu
