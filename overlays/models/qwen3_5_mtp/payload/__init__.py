"""The hooks for --speculative-config. Without that flag, nothing else here is imported."""

from __future__ import annotations

import argparse
import functools
import json
from typing import Any, Callable


def read_speculative_config(text: str) -> Any:
    from .settings import Speculation

    try:
        fields = json.loads(text)
        Speculation.read(fields)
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
            from .settings import Speculation

            Speculation.read(arguments.speculative_config).add_to(config)
        return config

    return create
