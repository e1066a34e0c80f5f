"""Find the images in a chat's messages, and write placeholders where they stood."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

Message = dict[str, Any]

PAD = "<|image_pad|>"
_PLACEHOLDER = f"<|vision_start|>{PAD}<|vision_end|>"
_TEXTS = ("text", "refusal")


class ImagePart(NamedTuple):
    place: str  # Such as messages[1].content[0].
    url: str


def find_images(messages: list[Message]) -> list[ImagePart]:
    """Raises ValueError for any other kind of media."""
    return list(_images(messages))


def with_placeholders(messages: list[Message], *, numbered: bool) -> list[Message]:
    """Join each message's parts as Qwen's template would, since vLLM hands it only text.

    vLLM's own joining moves images to the front, and puts newlines between the parts.
    """
    numbers = itertools.count(1)

    def text_of(part: dict[str, Any]) -> str:
        if part["type"] in _TEXTS:
            return str(part[part["type"]])
        return f"Picture {next(numbers)}: {_PLACEHOLDER}" if numbered else _PLACEHOLDER

    return [
        {**message, "content": "".join(map(text_of, message["content"]))}
        if any(part["type"] not in _TEXTS for part in _parts(message))
        else message
        for message in messages
    ]


def _images(messages: list[Message]) -> Iterator[ImagePart]:
    for number, message in enumerate(messages):
        for index, part in enumerate(_parts(message)):
            if part["type"] not in _TEXTS:
                place = f"messages[{number}].content[{index}]"
                yield ImagePart(place, _url(part, message["role"], place))


def _url(part: dict[str, Any], role: str, place: str) -> str:
    kind = part["type"]
    given = part.get("image_url")
    url = given.get("url") if isinstance(given, dict) else given
    if "video" in kind or (isinstance(url, str) and url.startswith("data:video/")):
        raise ValueError(f"{place} is a video, and video is not supported. Send frames as images.")
    if kind != "image_url":
        raise ValueError(
            f"{place} has the type {kind[:64]}, but only text and image_url are taken."
        )
    if role in ("system", "developer"):
        raise ValueError(f"{place} is an image, which a {role} message can't hold.")
    if not isinstance(url, str):
        raise ValueError(f"{place} needs an `image_url` with a `url`.")
    return url


def _parts(message: Message) -> list[dict[str, Any]]:
    content = message.get("content")
    return content if isinstance(content, list) else []
