"""Values for the meta tensors that steer the host: lengths, block tables and experts' ids.

Integers are computed for real, in a copy of their storage on the CPU. Whatever has no such copy
reads as zeros, so every sampled token is 0 and every draft is accepted.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

_MAX_BYTES = 16 << 20  # Larger tensors are weights, caches and masks, which steer nothing.
_MAX_EXPERTS = 2048  # A wider topk is the sampler's.
SKEW = 1.0  # The standard deviation of the logarithm of an expert's popularity.


class Values:
    def __init__(self) -> None:
        self._copies: dict[StorageWeakRef, Tensor] = {}
        self._random = np.random.default_rng(0)

    def begin_step(self) -> None:
        """Drop what is dead. Routes start anew, so no step depends on which others were run."""
        self._copies = {key: copy for key, copy in self._copies.items() if not key.expired()}
        self._random = np.random.default_rng(0)

    def knows(self, tensor: Tensor) -> bool:
        return not tensor.is_meta or StorageWeakRef(tensor.untyped_storage()) in self._copies

    def fits(self, tensor: Tensor) -> bool:
        return not tensor.is_meta or bool(tensor.untyped_storage().nbytes() <= _MAX_BYTES)

    def read(self, value: Any) -> Any:
        if not (isinstance(value, Tensor) and value.is_meta):
            return value
        if self.knows(value):
            return self._view(value)
        return torch.zeros((), dtype=value.dtype, device="cpu").expand(value.shape)

    def write(self, tensor: Tensor, values: Tensor) -> None:
        if self.fits(tensor):
            self._view(tensor).copy_(values)

    def top(self, shape: tuple[int, ...], among: int) -> Tensor:
        """Made-up indices for a topk along the last dimension: a router's, with skewed loads."""
        if among > _MAX_EXPERTS:
            return torch.arange(shape[-1], device="cpu")
        popularity = self._random.normal(0, SKEW, among)
        # Adding Gumbel noise and taking the best draws without replacement, by popularity.
        noise = self._random.standard_exponential((*shape[:-1], among), np.float32)
        return torch.from_numpy(popularity - np.log(noise + 1e-30)).topk(shape[-1]).indices

    def _view(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        key = StorageWeakRef(storage)
        if key not in self._copies:
            words = storage.nbytes() // 8 + 1
            self._copies[key] = torch.from_numpy(np.zeros(words, np.int64))
        flat = self._copies[key].view(tensor.dtype)
        return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
