"""`--reasoning-parser qwen3`, in a tree that has the flag. The chat layer does the parsing."""

from __future__ import annotations

import argparse
import functools
from typing import Any, Callable

from vllm._overlays.chat_api import parser_names

_NAME = "qwen3"


def taking_qwen3(make_arg_parser: Callable[..., Any]) -> Callable[..., Any]:
    """Accept `qwen3`, and hide it from the tree as if the flag were absent. Other names pass."""

    @functools.wraps(make_arg_parser)
    def make(*args: Any, **options: Any) -> Any:
        parser = make_arg_parser(*args, **options)
        flag, parse = parser._option_string_actions["--reasoning-parser"], parser.parse_known_args
        if flag.choices is not None and _NAME not in flag.choices:
            flag.choices = [*flag.choices, _NAME]

        def parse_known_args(*args: Any, **options: Any) -> Any:
            given, rest = parse(*args, **options)
            if getattr(given, flag.dest) == _NAME:
                setattr(given, flag.dest, None)
                given.overlay_reasoning_parser, given.enable_reasoning = _NAME, False
            return given, rest

        parser.parse_known_args = parse_known_args
        return parser

    return make


def offer_reasoning_parser(manager: Any) -> None:
    """`--reasoning-parser` accepts only registered parsers, so lend `qwen3` DeepSeek's class."""
    if _NAME not in {**manager.reasoning_parsers, **getattr(manager, "lazy_parsers", {})}:
        manager.register_module(_NAME, module=manager.get_reasoning_parser("deepseek_r1"))
    parser_names.reasoning_parsers.add(_NAME)


def needing_no_switch(validate: Callable[..., None]) -> Callable[..., None]:
    """`--enable-reasoning` would turn on the tree's parser too, which in 0.7 refuses tools."""

    @functools.wraps(validate)
    def validating(args: argparse.Namespace) -> None:
        if getattr(args, "reasoning_parser", None) == _NAME:
            args.enable_reasoning = False
        validate(args)

    return validating
