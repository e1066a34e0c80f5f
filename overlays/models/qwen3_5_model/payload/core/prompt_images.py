"""What a prompt's images change for the scheduler: its cache keys, and its tokens' positions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..images import Image


class PromptImages:
    def __init__(self, images: Sequence[Image] = (), token_side: int = 1) -> None:
        self._images = [  # Each with its height and width in tokens.
            (image, image.pixels.shape[0] // token_side, image.pixels.shape[1] // token_side)
            for image in images
        ]
        # How far the position of a token after the last image is behind its index.
        self.lag: int = sum(
            rows * columns - max(rows, columns) for _, rows, columns in self._images
        )

    @contextlib.contextmanager
    def in_cache_keys(self, seq: Any) -> Iterator[None]:
        """Meanwhile, the block manager finds the keyed tokens where it reads those to hash."""
        keyed = self.keyed(seq.get_token_ids())
        seq.get_token_ids = lambda: keyed
        try:
            yield
        finally:
            del seq.get_token_ids

    def keyed(self, token_ids: Sequence[int]) -> list[int]:
        """The tokens that blocks are hashed by. Placeholders are the same for all images."""
        keyed = list(token_ids)
        for image, rows, columns in self._images:
            words = np.frombuffer(image.digest, np.uint64) >> np.uint64(4)
            keyed[image.start : image.start + rows * columns] = np.resize(
                words, rows * columns
            ).tolist()
        return keyed

    def within(self, start: int, end: int) -> tuple[Image, ...]:
        return tuple(
            image
            for image, rows, columns in self._images
            if image.start < end and start < image.start + rows * columns
        )

    def positions(self, start: int, end: int) -> Any:
        """[time, row or column; token], or None where all three are the tokens' indices.

        An image takes as many positions as its longer side has tokens.
        """
        if not self._images or end <= self._images[0][0].start:
            return None
        indices, lag = np.arange(start, end), 0
        positions = np.tile(indices, (3, 1))
        for image, rows, columns in self._images:
            own = indices - image.start
            inside, after = (own >= 0) & (own < rows * columns), own >= rows * columns
            positions[:, inside] = image.start - lag
            positions[1:, inside] += np.divmod(own[inside], columns)
            lag += rows * columns - max(rows, columns)
            positions[:, after] = indices[after] - lag
        return positions


NO_IMAGES = PromptImages()
