"""A platform of the kind that a vendor's plugin adds, with no device behind it."""

from __future__ import annotations

from typing import Any

_BLOCK_SIZE = 16


def install_platform(platforms: Any) -> None:
    kinds = platforms.PlatformEnum

    class ScriptedPlatform(platforms.Platform):
        _enum = getattr(kinds, "OOT", kinds.CPU)  # Before 0.7 there were no plugins.
        device_name = device_type = "cpu"

        @classmethod
        def is_async_output_supported(cls, enforce_eager: bool | None) -> bool:
            return False

        @classmethod
        def supports_v1(cls, model_config: Any) -> bool:
            return True

        @classmethod
        def check_and_update_config(cls, vllm_config: Any) -> None:
            if cache := vllm_config.cache_config:
                cache.block_size = cache.block_size or _BLOCK_SIZE

    platforms.current_platform = platforms._current_platform = ScriptedPlatform()


def inspect_models_here(registry: Any) -> None:
    """The tree imports a model's class in a new process, to spare a card that isn't there."""
    registry._run_in_subprocess = lambda inspect: inspect()
