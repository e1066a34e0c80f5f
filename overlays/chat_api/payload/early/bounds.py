"""Refuse what the vendor's code would take, and then answer with garbage or a 500."""

from __future__ import annotations

import json
from typing import Any

_RANGES = {
    "temperature": (0, 1e4),
    "repetition_penalty": (1e-4, 2),
    "truncate_prompt_tokens": (1, 2**31),
}


def check_bounds(request: Any) -> None:
    for name, (low, high) in _RANGES.items():
        value = getattr(request, name)
        if value is not None and not low <= value <= high:  # NaN is in no range.
            raise ValueError(f"{name} is {value}, but must be from {low:g} to {high:g}.")
    texts = [request.model, getattr(request, "prompt", None)]
    json.dumps(texts, ensure_ascii=False).encode()  # Raises on half of a surrogate pair.
