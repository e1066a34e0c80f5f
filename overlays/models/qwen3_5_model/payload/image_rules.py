"""What the flags, the checkpoint and a request say about images.

patcher's launch checks read this too, so it imports no vLLM or torch.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

PREPROCESSOR_CONFIG = "preprocessor_config.json"
PROCESSOR_CONFIG = "processor_config.json"  # transformers 5 saves the same under `image_processor`.
TOWER = "visual."
# 2,048 tokens hold a 1920 x 1080 screenshot whole, and the tower's attention is quadratic.
DEFAULT_MAX_PIXELS = 2048 * 32 * 32
# Agents resend every screenshot, and recover from a full context but not from this limit.
DEFAULT_MAX_IMAGES = 999
_EDGES = {"shortest_edge": "min_pixels", "longest_edge": "max_pixels"}


def pixel_limits(options: Any) -> dict[str, int]:
    """`min_pixels` and `max_pixels`, as far as `mm_processor_kwargs` or a config gives them."""
    if not isinstance(options, Mapping):
        raise ValueError(f'expected an object such as {{"max_pixels": 1048576}}, not {options!r}')
    size = options.get("size") or {}
    if not isinstance(size, Mapping):
        raise ValueError(f"size must be an object with shortest_edge or longest_edge, not {size!r}")
    given = {name: size.get(edge) for edge, name in _EDGES.items()}
    given.update({name: options[name] for name in given if options.get(name) is not None})
    limits = {name: value for name, value in given.items() if value is not None}
    for name, value in limits.items():
        if type(value) is not int or value < 1:
            raise ValueError(f"{name} must be a whole number above 0, not {value!r}")
    if limits.get("min_pixels", 0) > limits.get("max_pixels", float("inf")):
        raise ValueError(
            "min_pixels is {min_pixels}, above max_pixels of {max_pixels}".format(**limits)
        )
    return limits


def max_images(limits: Mapping[str, int] | None) -> int:
    """From --limit-mm-per-prompt."""
    count = (limits or {}).get("image", DEFAULT_MAX_IMAGES)
    if count < 0:
        raise ValueError(f"image must be 0 or more, not {count}")
    return count


def has_tower(weight_names: Iterable[str]) -> bool:
    return any(name.removeprefix("model.").startswith(TOWER) for name in weight_names)
