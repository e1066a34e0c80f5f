"""Images in prompts, as the URLs that a chat request takes."""

import base64
from pathlib import Path

from patcher.errors import BadInput
from patcher.textfiles import MAX_BYTES

# A black square, to ask a server whether it takes images without caching one of the user's.
BLANK_IMAGE = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAAAAACPAi4CAAAAG0lEQVR4"
    "nO3BgQAAAADDoPlT3+AEVQEAAAB8AxBAAAFGOA0dAAAAAElFTkSuQmCC"
)
_PNG = b"\x89PNG\r\n\x1a\n"
_KINDS = {_PNG: "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif", b"RIFF": "webp", b"BM": "bmp"}


def is_image(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "image_url"


def as_url(image: object, folder: Path, place: str) -> str:
    """`image` is a URL, a path, bytes, or {"bytes", "path"} as Hugging Face stores one."""
    if isinstance(image, dict):
        image = image.get("bytes") or image.get("path")
    if isinstance(image, str):
        if image.startswith(("data:", "http://", "https://")):
            return image
        image = _read(folder / image, place)
    for start, kind in _KINDS.items():
        if isinstance(image, bytes) and image.startswith(start):
            return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
    raise BadInput(f"{place}: expected an image ({', '.join(_KINDS.values())}), found other data")


def _read(path: Path, place: str) -> bytes:
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise BadInput(f"{place}: the image can't be read: {error}") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{place}: {path} is larger than the limit of {MAX_BYTES >> 20} MiB")
    return data
