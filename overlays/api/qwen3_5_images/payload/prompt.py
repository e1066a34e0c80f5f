"""Put a chat's images into its token ids."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vllm._overlays.qwen3_5_model.images import Image

from .decoding import Decoded
from .parts import PAD


class PromptImages(NamedTuple):
    """In the prompt's order. A prompt that is only counted has `lengths` alone."""

    lengths: Sequence[int] = ()  # In tokens.
    decoded: Sequence[Decoded] = ()

    def expand(self, tokens: list[int], pad: int) -> list[int]:
        """Repeat each image's one placeholder for each of its tokens."""
        self._check_count(tokens.count(pad))
        expanded, done = [], 0
        for length in self.lengths:
            place = tokens.index(pad, done)
            expanded += tokens[done:place] + [pad] * length
            done = place + 1
        return expanded + tokens[done:]

    def locate(self, expanded: list[int], pad: int) -> list[Image]:
        images, end = [], 0
        for length, (pixels, digest) in zip(self.lengths, self.decoded):
            start = expanded.index(pad, end)
            images.append(Image(start, pixels, digest))
            end = start + length
        return images

    def _check_count(self, pads: int) -> None:
        counts = f"The prompt has {pads} of the token {PAD}, for {len(self.lengths)} images."
        if pads > len(self.lengths):
            raise ValueError(
                f"{counts} It stands for an image, and can't be sent as text or an id."
            )
        if pads < len(self.lengths):
            raise ValueError(f"{counts} The chat template or the tokenizer has lost the others.")
