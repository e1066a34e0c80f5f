"""Fit a client's level of reasoning effort to those that the chat template takes.

Templates declare no levels, and Qwen3.8's raises on any but its three. So each level is tried.
"""

from __future__ import annotations

import functools
from typing import Any

KEY = "reasoning_effort"
LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


def template_values(asked: str | None, tokenizer: Any, template: str | None) -> dict[str, str]:
    """The nearest level that the template takes, and of two as near the higher."""
    if asked not in LEVELS:
        return {}
    wanted = LEVELS.index(asked)
    places = sorted(range(len(LEVELS)), key=lambda place: (abs(place - wanted), -place))
    for level in (LEVELS[place] for place in places):
        if _prompt(tokenizer, template, reasoning_effort=level) is not None:
            return {KEY: level}
    return {}


def in_place_of_null(tokenizer: Any, template: str | None) -> str | None:
    """The template's default level, if it doesn't take null to mean that."""
    plain = _prompt(tokenizer, template)
    alike = (
        level
        for level in (None, *LEVELS)
        if _prompt(tokenizer, template, reasoning_effort=level) == plain
    )
    return next(alike, None)


@functools.lru_cache(maxsize=64)
def _prompt(tokenizer: Any, template: str | None, **values: str | None) -> Any:
    """None if the template refuses these values."""
    question = [{"role": "user", "content": "?"}]
    try:
        return tokenizer.apply_chat_template(
            question, chat_template=template, tokenize=False, enable_thinking=True, **values
        )
    except Exception:  # A template may raise anything.
        return None
