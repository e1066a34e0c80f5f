"""The hook that lets chats carry images to our Qwen3.5 model. Other models keep their own way."""

from __future__ import annotations

import argparse
import functools
from typing import Any, Callable

from vllm._overlays.qwen3_5_model import serves

_OUR_FLAGS = ("--allowed-media-domains", "--language-model-only")


def taking_images(init_app_state: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(init_app_state)
    def init(
        client: Any, model_config: Any, state: Any, args: Any, *more: Any, **options: Any
    ) -> Any:
        result = init_app_state(client, model_config, state, args, *more, **options)
        if serves(model_config):
            from .serving import serve_images

            serve_images(client, model_config, state, args)
        elif model_config.is_multimodal_model:
            _refuse_our_flags(args)
        return result

    return init


def _refuse_our_flags(args: argparse.Namespace) -> None:
    """An operator who has set a limit must not be left believing in it."""
    for flag in _OUR_FLAGS:
        if getattr(args, flag.removeprefix("--").replace("-", "_"), None):
            raise ValueError(f"{flag} works only with patcher's Qwen3.5 model, not with this one.")
