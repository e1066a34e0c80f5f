"""Read and write the slots of a step's decodes, in any one pool of states."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from .step import Decode
from .tensors import upload


class Slots:
    """Sources are read as [decode, ...], and seats are written as [row, decode, ...]."""

    def __init__(self, decodes: Sequence[Decode], width: int, device: torch.device) -> None:
        self.shape = width, len(decodes)
        # A lone decode's slots are a slice, which costs no copy and no launch.
        self._lone = decodes[0] if len(decodes) == 1 else None
        if len(decodes) > 1:
            seats = np.arange(width)[:, None] + [decode.seat for decode in decodes]
            self._sources, self._seats = upload(device, [one.source for one in decodes], seats)

    def read(self, pool: Tensor) -> Tensor:
        if self._lone:
            return pool.narrow(0, self._lone.source, 1)
        return pool.index_select(0, self._sources)

    def write(self, pool: Tensor, rows: Tensor) -> None:
        if self._lone:
            self._seat(pool, self._lone).copy_(rows)
        else:
            pool.index_put_((self._seats,), rows)

    @contextlib.contextmanager
    def writing(self, pool: Tensor) -> Iterator[Tensor]:
        """A tensor to put the rows in."""
        if self._lone:
            yield self._seat(pool, self._lone)
        else:
            rows = pool.new_empty(*self.shape, *pool.shape[1:])
            yield rows
            self.write(pool, rows)

    def _seat(self, pool: Tensor, decode: Decode) -> Tensor:
        return pool.narrow(0, decode.seat, self.shape[0]).unsqueeze(1)
