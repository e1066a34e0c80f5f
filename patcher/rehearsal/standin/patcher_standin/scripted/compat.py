"""One environment serves releases of two years. These close the gaps, and none is in a tree."""

from __future__ import annotations

import importlib
import sys
from typing import Any


def accept_any_version(versions: Any) -> None:
    """Turn off transformers' version checks: the root's copy runs with our tokenizers."""
    versions.require_version = lambda *args, **options: None


def allow_aimv2_twice(auto: Any) -> None:
    """vLLM 0.9 registers the aimv2 config, which transformers has had itself since 4.54."""
    register = auto.CONFIG_MAPPING.register

    def register_over(key: str, value: Any, exist_ok: bool = False) -> None:
        register(key, value, exist_ok=exist_ok or key == "aimv2")

    auto.CONFIG_MAPPING.register = register_over


def hide_placeholder_from_torch(importing: Any) -> None:
    """vLLM 0.8.5 puts a placeholder under Triton's name, which a later torch takes for Triton."""
    if "triton" in sys.modules and not importing.HAS_TRITON:
        placeholder = sys.modules.pop("triton")
        importlib.import_module("functorch.compile")
        sys.modules["triton"] = placeholder
