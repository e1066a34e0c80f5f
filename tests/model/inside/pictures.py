"""Images that both sides can make from a few numbers."""

import numpy as np


def pixels(seed, rows, columns):
    """Noise, of so many tokens."""
    return np.random.default_rng(seed).integers(0, 256, (32 * rows, 32 * columns, 3), np.uint8)
