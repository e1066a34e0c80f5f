"""Lay out tokens' choices of experts as tiles of equal size, for one batched matmul.

Every expert has a first tile, and uses its weights where they lie. A busy expert has more tiles,
and each of those needs a copy of its weights. Small tiles mean many copies; large ones, padding.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .. import platform

_SIZES_TRIED = 32


class Tiles(NamedTuple):
    """The first tiles are in the experts' order, and the further ones follow them."""

    tile_size: int
    choices: Any  # For each row of each tile: its choice. Padding has the first.
    places: Any  # For each choice: its row.
    copied: Any  # For each further tile: its expert.


def plan_tiles(experts: Any, count: int, width: int) -> Tiles:
    """`experts` has the expert of each choice."""
    loads = np.bincount(experts, minlength=count)
    size = _cheapest_size(loads, width)
    further = _further_tiles(loads, size)
    order = np.argsort(experts.astype(np.int16), kind="stable")
    turn = np.arange(len(experts)) - np.repeat(np.cumsum(loads) - loads, loads)
    # A choice's turn counts on from its expert's first tile into that expert's further ones.
    tile = np.where(
        turn < size,
        np.repeat(np.arange(count), loads),
        np.repeat(count + np.cumsum(further) - further - 1, loads),
    )
    rows = tile * size + turn
    places, choices = np.empty_like(order), np.zeros((count + further.sum()) * size, np.int64)
    places[order], choices[rows] = rows, order
    return Tiles(size, choices, places, np.repeat(np.arange(count), further))


def _further_tiles(loads: Any, size: Any) -> Any:
    return np.maximum(loads - 1, 0) // size


def _cheapest_size(loads: Any, width: int) -> int:
    """Copying an expert moves the bytes of 3 * width rows, but a row is multiplied as well."""
    sizes = platform.aligned(np.geomspace(1, loads.max(), _SIZES_TRIED).round().astype(np.int64))
    further = _further_tiles(loads, sizes[:, None]).sum(1)
    return int(sizes[np.argmin((len(loads) + further) * sizes + further * width * 3 // 2)])
