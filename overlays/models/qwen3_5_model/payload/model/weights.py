"""Read this rank's shard of a checkpoint's tensors, each by its name and expected shape."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from vllm.distributed import get_tp_group
from vllm.model_executor.model_loader.loader import DefaultModelLoader

from ..rules import weight_name
from .linear import Linear

_QUANTISED = re.compile(r"\.(qweight|qzeros|weight_packed|weight_scale(_inv)?|scales|absmax)$")
_FLOATS = ("F16", "BF16", "F32")
_UNQUANTISED_ONLY = "This model takes fp16, bf16 or fp32 weights: use the unquantised checkpoint."


@dataclass(frozen=True)
class Weights:
    """The tensors under one prefix. `weights / "mlp"` gives those under a longer one."""

    source: str
    files: dict[str, tuple[Any, str]]  # By `weight_name`: the open file, and the name there.
    dtype: torch.dtype
    device: torch.device
    prefix: str = ""
    # One loaded weight of each shape, for the platform to try its forms on.
    by_shape: dict[torch.Size, Tensor] = field(default_factory=dict)

    def __truediv__(self, name: str | int) -> Weights:
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __contains__(self, name: str) -> bool:
        return self.prefix + name in self.files

    def whole(self, name: str, *shape: int) -> Tensor:
        """A whole tensor, still mapped from its file."""
        if name not in self:
            raise ValueError(
                f"{self.source} lacks the weight {self.prefix}{name}. "
                "Is a file missing, or is config.json another model's?"
            )
        file, stored_name = self.files[self.prefix + name]
        found = file.get_slice(stored_name)
        if found.get_dtype() not in _FLOATS:
            raise ValueError(
                f"{self.source}: {stored_name} is quantised to {found.get_dtype()}. "
                f"{_UNQUANTISED_ONLY}"
            )
        if found.get_shape() != list(shape):
            raise ValueError(
                f"{self.source}: {stored_name} has the shape {found.get_shape()}, "
                f"but config.json implies {list(shape)}."
            )
        return file.get_tensor(stored_name)

    def rows(self, name: str, *shape: int) -> Tensor:
        return shard(self.whole(name, *shape), 0)

    def columns(self, name: str, *shape: int) -> Tensor:
        return shard(self.whole(name, *shape), -1)

    def norm_weight(self, name: str, size: int) -> Tensor:
        """A norm's weight, which is stored as its distance from 1."""
        return self.whole(name, size).float() + 1

    def load(self, *parts: Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Put the parts on the device as one tensor, so that one matmul serves them all."""
        return torch.cat([part.to(self.device, dtype or self.dtype) for part in parts])

    def linear(self, *parts: Tensor) -> Linear:
        return Linear(self.note(self.load(*parts)))

    def note(self, weight: Tensor) -> Tensor:
        self.by_shape.setdefault(weight.shape, weight)
        return weight


def shard(tensor: Tensor, dimension: int) -> Tensor:
    group = get_tp_group()
    return tensor.chunk(group.world_size, dimension)[group.rank_in_group]


def open_checkpoint(
    source: str, revision: str | None, load_config: Any, dtype: torch.dtype, device: torch.device
) -> Weights:
    _, paths, is_safetensors = DefaultModelLoader(load_config)._prepare_weights(
        source, revision, fall_back_to_pt=False
    )
    if not is_safetensors:
        raise ValueError(f"{source} has no *.safetensors file, which this model needs.")
    files = {}
    for path in sorted(paths):
        try:
            file: Any = safe_open(path, framework="pt")
        except SafetensorError as error:
            raise ValueError(f"{path} is damaged or incomplete: {error}") from None
        names = file.keys()
        if packed := next(filter(_QUANTISED.search, names), None):
            raise ValueError(f"{source} is quantised: it has {packed}. {_UNQUANTISED_ONLY}")
        files.update({weight_name(name): (file, name) for name in names})
    return Weights(source, files, dtype, device)
