"""The hooks for --speculative-config. Without that flag, the head is never imported."""

from __future__ import annotations

import argparse
import functools
import json
from typing import Any, Callable

from . import rules


def read_speculative_config(text: str) -> Any:
    try:
        rules.check(fields := json.loads(text))
    except json.JSONDecodeError as error:
        raise argparse.ArgumentTypeError(f"expected a JSON object: {error}") from None
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return fields


def with_speculation(create_config: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(create_config)
    def create(arguments: Any, *args: Any, **options: Any) -> Any:
        config = create_config(arguments, *args, **options)
        if arguments.speculative_config is not None:
            from .config import MTPConfig

            MTPConfig(*rules.check(arguments.speculative_config)).add_to(config)
        return config

    return create
