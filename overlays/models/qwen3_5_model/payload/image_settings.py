"""Decide at start-up whether the server takes images, and within which limits."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vllm
from safetensors import SafetensorError, safe_open
from transformers.utils import cached_file
from vllm.logger import init_logger
from vllm.model_executor.model_loader.loader import DefaultModelLoader

from . import image_rules as rules
from .images import ImageSettings

if TYPE_CHECKING:
    from vllm.config import EngineConfig
    from vllm.engine.arg_utils import EngineArgs

logger = init_logger(__name__)

_TOWER_ACTIVATION = "gelu_pytorch_tanh"


class _TextOnly(Exception):
    """Says why, as the end of "This server takes no images: "."""


def settle_images(arguments: EngineArgs, config: EngineConfig) -> None:
    model = config.model_config
    try:
        settings = _read_settings(arguments, config)
    except _TextOnly as reason:
        model.image_settings, model.why_text_only = None, str(reason)
        logger.info("Qwen3.5 takes no images: %s.", reason)
    else:
        model.image_settings, model.why_text_only = settings, ""
        logger.info(
            "Qwen3.5 takes up to %d images in a prompt, each resized to at most %d tokens.",
            settings.max_images,
            settings.max_pixels // settings.token_side**2,
        )


def _read_settings(arguments: EngineArgs, config: EngineConfig) -> ImageSettings:
    model = config.model_config
    max_images = (arguments.limit_mm_per_prompt or {}).get("image", rules.DEFAULT_MAX_IMAGES)
    if arguments.language_model_only:
        raise _TextOnly("it was started with --language-model-only")
    if not max_images:
        raise _TextOnly("it was started with --limit-mm-per-prompt image=0")
    if not (Path(vllm.__file__).parent / rules.READER).exists():
        raise _TextOnly("the tree was patched without the overlay qwen3-5-images")
    tower = getattr(model.hf_config, "vision_config", None)
    if tower is None:
        raise _TextOnly("the checkpoint's config.json has no vision_config")
    if departure := _departure(tower, model.hf_text_config):
        raise _TextOnly(f"the checkpoint's config.json has {departure}, unlike Qwen's")
    stored = _preprocessor_config(model)
    if not rules.has_tower(_weight_names(config)):
        raise _TextOnly("the checkpoint has no weights of a vision tower")

    side = tower.patch_size * tower.spatial_merge_size
    least, most = _pixel_range(stored, arguments.mm_processor_kwargs or {}, side)
    is_normalised = stored.get("do_normalize", True)
    return ImageSettings(
        patch_size=tower.patch_size,
        merge_size=tower.spatial_merge_size,
        temporal_patch_size=tower.temporal_patch_size,
        mean=_per_channel(stored.get("image_mean", 0.5) if is_normalised else 0),
        std=_per_channel(stored.get("image_std", 0.5) if is_normalised else 1),
        rescale_factor=stored.get("rescale_factor", 1 / 255)
        if stored.get("do_rescale", True)
        else 1,
        min_pixels=least,
        max_pixels=most,
        max_images=max_images,
        token_id=getattr(model.hf_config, "image_token_id", 248056),
    )


def _departure(tower: Any, text: Any) -> str:
    """A key that would change the arithmetic for images, and that the model doesn't follow."""
    if getattr(tower, "deepstack_visual_indexes", None):
        return "deepstack_visual_indexes"
    if (name := getattr(tower, "hidden_act", _TOWER_ACTIVATION)) != _TOWER_ACTIVATION:
        return f"a vision tower with the hidden_act {name!r}"
    return "" if text.rope_parameters.get("mrope_interleaved", True) else "mrope_interleaved false"


def _pixel_range(stored: dict[str, Any], flag: Any, side: int) -> tuple[int, int]:
    try:
        own = rules.pixel_limits(stored)
    except ValueError as error:  # No reason to stop serving text.
        raise _TextOnly(f"in the checkpoint's {rules.PREPROCESSOR_CONFIG}, {error}") from None
    try:
        return rules.server_pixel_range(own, rules.pixel_limits(flag), side)
    except ValueError as error:
        raise ValueError(f"--mm-processor-kwargs: {error}.") from None


def _per_channel(value: Any) -> tuple[float, ...]:
    return tuple(map(float, value if isinstance(value, list) else [value] * 3))


def _preprocessor_config(model: Any) -> dict[str, Any]:
    nested = _read_json(model, rules.PROCESSOR_CONFIG).get("image_processor")
    if stored := nested or _read_json(model, rules.PREPROCESSOR_CONFIG):
        return dict(stored)
    raise _TextOnly(f"the checkpoint has no {rules.PREPROCESSOR_CONFIG}")


def _read_json(model: Any, name: str) -> Any:
    try:
        path = cached_file(model.model, name, revision=model.revision)
    except OSError:
        return {}
    try:
        return json.loads(Path(path).read_bytes()) if path else {}
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


def _weight_names(config: EngineConfig) -> Iterator[str]:
    model, loader = config.model_config, DefaultModelLoader(config.load_config)
    try:
        _, paths, _ = loader._prepare_weights(model.model, model.revision, fall_back_to_pt=False)
        for path in paths:
            file: Any = safe_open(path, framework="np")
            yield from file.keys()
    except (RuntimeError, SafetensorError):  # The worker reads the same files, and says more.
        return
