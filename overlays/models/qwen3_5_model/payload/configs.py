"""Read a checkpoint that our model serves with our config classes, where the tree has others."""

from __future__ import annotations

import functools
from typing import Any, Callable

from vllm._overlays.qwen3_5_config import CONFIGS

from . import is_ours


def with_our_configs(get_config: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(get_config)
    def get(*args: Any, **options: Any) -> Any:
        from vllm.transformers_utils.config import _CONFIG_REGISTRY

        theirs = dict(_CONFIG_REGISTRY)
        _CONFIG_REGISTRY.update({config.model_type: config for config in CONFIGS})
        try:
            config = get_config(*args, **options)
        finally:
            _CONFIG_REGISTRY.clear()
            _CONFIG_REGISTRY.update(theirs)
        is_for_their_model = isinstance(config, CONFIGS) and not is_ours(config.architectures)
        return get_config(*args, **options) if is_for_their_model else config

    return get
