"""The size that an image is resized to, which alone decides how many tokens it takes."""

from __future__ import annotations

import math
from typing import NamedTuple


class Sizing(NamedTuple):
    side: int  # Of the square that makes one token.
    min_pixels: int
    max_pixels: int

    def within(self, limits: dict[str, int]) -> Sizing:
        """With a request's limits, which can't raise the most that memory was profiled for."""
        most = min(limits.get("max_pixels", self.max_pixels), self.max_pixels)
        if most < self.side**2:
            raise ValueError(f"max_pixels is {most}, but one token takes {self.side**2}")
        return Sizing(self.side, min(limits.get("min_pixels", self.min_pixels), most), most)

    def tokens(self, width: int, height: int) -> int:
        return math.prod(self._grid(width, height))

    def fit(self, width: int, height: int) -> tuple[int, int]:
        columns, rows = self._grid(width, height)
        return columns * self.side, rows * self.side

    def _grid(self, width: int, height: int) -> tuple[int, int]:
        """Qwen's rule: the nearest whole tokens, or else the same shape scaled to the limit."""
        sides = sorted((width, height))
        short, long = (round(pixels / self.side) for pixels in sides)
        area = short * long * self.side**2
        if area > self.max_pixels:
            shrink = math.sqrt(width * height / self.max_pixels)
            short, long = (max(1, math.floor(pixels / shrink / self.side)) for pixels in sides)
        elif area < self.min_pixels:
            grow = math.sqrt(self.min_pixels / (width * height))
            short, long = (math.ceil(pixels * grow / self.side) for pixels in sides)
        # That rule overshoots for a sliver, or for limits that lie close together.
        most = self.max_pixels // self.side**2
        short = min(short, math.isqrt(most))
        long = min(long, most // short)
        return (short, long) if width < height else (long, short)
