"""Put images' embeddings in the place of their placeholders', encoding each image once."""

from __future__ import annotations

from collections import OrderedDict

from torch import Tensor

from ..images import Image
from ..step import Prefill
from .vision import VisionTower

_MIN_KEPT = 16384  # Tokens. A prefill often begins within an image: after a chunk, or a prefix hit.


class ImageEmbedding:
    def __init__(self, tower: VisionTower, max_tokens: int) -> None:
        """`max_tokens` is the most that one image has."""
        self.tower, self.max_tokens = tower, max_tokens
        self.capacity = max(_MIN_KEPT, 2 * max_tokens)
        # By digest, the least recently used first. Every rank sees the same images in the same
        # order, so all of them encode the same ones.
        self._kept: OrderedDict[bytes, Tensor] = OrderedDict()

    def fill(self, embeds: Tensor, prefill: Prefill) -> None:
        """`embeds` has a row for each of the prefill's tokens."""
        for image in prefill.images:
            offset = image.start - prefill.start
            rows = self._encoded(image)[max(-offset, 0) : len(embeds) - offset]
            embeds.narrow(0, max(offset, 0), len(rows)).copy_(rows)

    def _encoded(self, image: Image) -> Tensor:
        if image.digest not in self._kept:
            self._kept[image.digest] = self.tower(image.pixels)
            while sum(map(len, self._kept.values())) > self.capacity:
                self._kept.popitem(last=False)
        self._kept.move_to_end(image.digest)
        return self._kept[image.digest]
