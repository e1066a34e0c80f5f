"""Try the card's decoding kernel before relying on it. All we know of it is hearsay."""

from __future__ import annotations

import numpy as np
import torch
from vllm.logger import init_logger

from .lookback import DecodeLookback
from .pages import Geometry, KVCache

logger = init_logger(__name__)

_BLOCKS = 40
_TOLERANCE = 0.02


def kernel_is_sound(geometry: Geometry, query_heads: int, device: torch.device) -> bool:
    """Whether it gives torch's result on a small cache. With more KV heads it isn't trusted."""
    if geometry.heads != 1:
        return False
    [pages] = KVCache(geometry._replace(layers=1), _BLOCKS, 0, device).layers
    seeded = torch.Generator().manual_seed(0)
    queries = torch.empty(2, query_heads, geometry.head_size, dtype=geometry.dtype, device=device)
    for tensor in (pages.keys, pages.values, queries):
        tensor.copy_(torch.randn(tensor.shape, generator=seeded))
    queries *= 2 * geometry.head_size**-0.5
    tables = [np.arange(_BLOCKS), np.arange(_BLOCKS)[::-1]]
    positions = np.array([[geometry.block_size, _BLOCKS * geometry.block_size - 3]])

    def attend(use_kernel: bool) -> torch.Tensor:
        lookback = DecodeLookback(tables, positions, geometry, device, use_kernel=use_kernel)
        return lookback(queries, pages).float()

    expected = attend(use_kernel=False)
    try:
        error = (attend(use_kernel=True) - expected).abs().max().item()
    except Exception as failure:  # Whatever the vendor's library raises.
        logger.warning("The paged attention kernel fails (%s). Decoding in torch.", failure)
        return False
    if not error <= _TOLERANCE:
        logger.warning("The paged attention kernel is off by %.3g. Decoding in torch.", error)
        return False
    logger.info("The paged attention kernel agrees with torch, and is used for decoding.")
    return True
