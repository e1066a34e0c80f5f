"""Which parser names mean ours. The parsers' overlays fill these in as vLLM imports its own."""

from __future__ import annotations

from typing import Callable

tool_parsers: dict[str, Callable[[], bool]] = {}  # Each tells whether its name is still ours.
reasoning_parsers: set[str] = set()
