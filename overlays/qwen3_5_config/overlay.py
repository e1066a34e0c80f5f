from patcher.api import AddEntry, AddImport, Edit, Edits, Installation, Overlay, abilities

CLASSES = {
    "qwen3_5": "Qwen3_5Config",
    "qwen3_5_text": "Qwen3_5TextConfig",
    "qwen3_5_moe": "Qwen3_5MoeConfig",
    "qwen3_5_moe_text": "Qwen3_5MoeTextConfig",
}


def edits(vllm: Installation) -> Edits:
    # A vendor's model is written against the vendor's config, so theirs stays in charge.
    known = abilities.qwen3_5_configs(vllm)
    hooks: list[Edit] = []
    for model_type, name in CLASSES.items():
        if model_type not in known:
            hooks += [
                AddImport(f"from vllm._overlays.qwen3_5_config import {name}"),
                AddEntry("_CONFIG_REGISTRY", model_type, name),
            ]
    return {abilities.CONFIG_LOADER: hooks}


OVERLAY = Overlay(
    summary="Read Qwen3.5's configs, in the shape that this engine expects",
    mends=["qwen3-5-config"],
    edits=edits,
)
