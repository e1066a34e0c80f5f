"""From the bytes of a file that anyone may have sent, to the pixels that a person would see."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from .png import without_compressed_metadata
from .sizing import Sizing

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")  # Pillow knows dozens more, and runs programs for some.
_ESCAPES = {"%2B": "+", "%2F": "/", "%3D": "=", "%0A": "", "%0D": ""}
_MAX_PIXELS, _MAX_SIDE = 2**26, 2**16 - 1
_TOO_LARGE = f"the limit is {_MAX_PIXELS:,} pixels, and {_MAX_SIDE:,} on a side"


class Decoded(NamedTuple):
    pixels: NDArray[np.uint8]
    digest: bytes


def read_data_url(url: str) -> bytes:
    header, _, text = url.partition(",")
    if not header.lower().endswith(";base64"):
        raise ValueError("a data: URL must look like data:image/png;base64,...")
    for escape, character in _ESCAPES.items():  # `unquote` would take seconds on a run of them.
        text = text.replace(escape, character).replace(escape.lower(), character)
    try:  # Clients also wrap lines, leave out the padding, and use the alphabet for URLs.
        return base64.urlsafe_b64decode(text + "==")
    except ValueError:
        raise ValueError("its base64 is damaged or cut short") from None


def measure(file: bytes) -> tuple[int, int]:
    """The stored width and height, from the header alone."""
    with _opened(file) as image:
        width, height = image.size
    if width * height > _MAX_PIXELS or max(width, height) > _MAX_SIDE:
        raise ValueError(f"it is {width} x {height}, but {_TOO_LARGE}")
    return width, height


def decode(file: bytes, sizing: Sizing) -> Decoded:
    """Call `measure` first, which refuses a file that would take too much memory."""
    with _opened(file) as image:
        image.load()
        with contextlib.suppress(Exception):  # Viewers show an image whose EXIF is damaged.
            ImageOps.exif_transpose(image, in_place=True)
        resized = _as_rgb(image).resize(sizing.fit(*image.size), Image.Resampling.BICUBIC)
    pixels = np.asarray(resized)
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(pixels.data)
    return Decoded(pixels, digest.digest())


@contextlib.contextmanager
def _opened(file: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(without_compressed_metadata(file)), formats=_FORMATS) as image:
            yield image
    except UnidentifiedImageError:
        raise ValueError("it is not a PNG, JPEG, WebP or GIF file") from None
    except Image.DecompressionBombError:
        raise ValueError(f"it is too large: {_TOO_LARGE}") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise ValueError(f"the file is damaged or cut short ({error})") from None


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        image = _from_16_bits(image)
    if "A" in image.getbands() or image.info.get("transparency") is not None:
        # Dropping the alpha would hide black text on a clear black ground.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_16_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips, which turns all but the darkest greys white."""
    values = np.asarray(image)
    grey = (values >> 8).astype(np.uint8)
    if (clear := image.info.get("transparency")) is not None:
        grey[values == clear] = 255
    return Image.fromarray(grey)
