"""`--reasoning-parser qwen3`, in a tree that has the flag. The chat layer does the parsing."""

from __future__ import annotations

import argparse
import functools
from typing import Any, Callable

from vllm._overlays.chat_api import claims

_NAME = "qwen3"


def offer_reasoning_parser(manager: Any) -> None:
    """The flag takes only names that have a class, so a new name borrows the nearest."""
    if _NAME not in {**manager.reasoning_parsers, **getattr(manager, "lazy_parsers", {})}:
        manager.register_module(_NAME, module=manager.get_reasoning_parser("deepseek_r1"))
    claims.reasoning_parsers.add(_NAME)


def needing_no_switch(validate: Callable[..., None]) -> Callable[..., None]:
    """`--enable-reasoning` would turn the tree's parsing on as well, and 0.7's refuses tools."""

    @functools.wraps(validate)
    def validating(args: argparse.Namespace) -> None:
        if getattr(args, "reasoning_parser", None) == _NAME:
            args.enable_reasoning = False
        validate(args)

    return validating
