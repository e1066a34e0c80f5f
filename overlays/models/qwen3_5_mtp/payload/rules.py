"""What --speculative-config takes. patcher's launch checks read this too, so it imports no vLLM."""

from __future__ import annotations

from typing import Any

METHODS = ("mtp", "qwen3_5_mtp", "qwen3_next_mtp")
KEYS = ("method", "num_speculative_tokens", "model")
MAX_TOKENS = 8
PREFIX, FC_WEIGHT = "mtp", "fc.weight"  # All the head's weights, and the one that joins its inputs.


def fc_shape(hidden_size: int) -> list[int]:
    return [hidden_size, 2 * hidden_size]


class BadConfig(ValueError):
    def __init__(self, expected: str, found: Any, key: str | None = None) -> None:
        super().__init__(expected, found, key)
        self.expected, self.found, self.key = expected, found, key

    def __str__(self) -> str:
        return f"expected {self.expected}, found {self.found!r}"


def check(fields: Any) -> tuple[int, str | None]:
    """The number of drafts, and the checkpoint that has the head if it isn't the model's own."""
    if not isinstance(fields, dict):
        raise BadConfig("a JSON object", fields)
    if unknown := [key for key in fields if key not in KEYS]:
        raise BadConfig(f"only the keys {', '.join(KEYS)}", unknown[0], unknown[0])
    method, count, source = map(fields.get, KEYS)
    if method not in METHODS:
        raise BadConfig(f"a method among {', '.join(METHODS)}", method)
    if type(count) is not int or not 1 <= count <= MAX_TOKENS:
        raise BadConfig(f"a num_speculative_tokens from 1 to {MAX_TOKENS}", count)
    if source is not None and not (isinstance(source, str) and source):
        raise BadConfig("a model that names a checkpoint", source, "model")
    return count, source
