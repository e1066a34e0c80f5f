"""What the server and the engine agree on about images."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Image(NamedTuple):
    """An item of a prompt's `multi_modal_data["image"]`."""

    start: int  # The index of its first placeholder in the prompt's token ids.
    pixels: NDArray[np.uint8]  # [height, width, 3], RGB, in whole tokens. Read-only.
    digest: bytes  # SHA-256 of the shape and the pixels.


class ImageSettings(NamedTuple):
    """`model_config.image_settings`, which is None while the tower is to stay unloaded."""

    patch_size: int
    merge_size: int
    temporal_patch_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    rescale_factor: float
    min_pixels: int
    max_pixels: int  # No image has more. A request may lower it.
    max_images: int
    token_id: int

    @property
    def token_side(self) -> int:
        """The side of the square of pixels that makes one token."""
        return self.patch_size * self.merge_size
