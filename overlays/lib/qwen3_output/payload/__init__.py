"""One incremental parser for Qwen3.5's output: reasoning, content and tool calls.

The parser serves streamed and whole answers alike, with the same result however the text is cut up.
It uses the standard library alone, so `patcher parse` runs this very code.
"""

from __future__ import annotations

from .parser import THINK_END, THINK_START, Parser, starts_thinking

__all__ = ["THINK_END", "THINK_START", "Parser", "starts_thinking"]
