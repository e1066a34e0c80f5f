"""Decoded images, kept because each turn of a chat sends all the earlier ones again."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable

from .decoding import Decoded


class ImageCache:
    """Drops the least recently used beyond `capacity` bytes. It is for one thread."""

    def __init__(self, capacity: float) -> None:
        self._room = capacity
        self._images: OrderedDict[Hashable, Decoded] = OrderedDict()

    def get(self, key: Hashable) -> Decoded | None:
        if key in self._images:
            self._images.move_to_end(key)
        return self._images.get(key)

    def put(self, key: Hashable, image: Decoded) -> None:
        if key in self._images:  # Two requests decoded it at once.
            return
        self._images[key] = image
        self._room -= image.pixels.nbytes
        while self._room < 0 and self._images:
            self._room += self._images.popitem(last=False)[1].pixels.nbytes
