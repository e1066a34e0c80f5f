from patcher.api import (
    AddEntry,
    AddImport,
    Append,
    Edit,
    Edits,
    Insert,
    Installation,
    Overlay,
    Skipped,
    abilities,
    layout,
)

OURS = "vllm._overlays.qwen3_5_config"
LAZY_TABLE = "_CONFIG_REGISTRY = LazyConfigDict(...)"
CLASSES = {
    "qwen3_5": "Qwen3_5Config",
    "qwen3_5_text": "Qwen3_5TextConfig",
    "qwen3_5_moe": "Qwen3_5MoeConfig",
    "qwen3_5_moe_text": "Qwen3_5MoeTextConfig",
}


def rival(vllm: Installation) -> str:
    """A fork may have the model, and count on a later transformers than it has for the config."""
    is_stranded = vllm.beside("transformers") and "qwen3_5" not in abilities.qwen3_5_configs(vllm)
    return "" if is_stranded else abilities.made_for_qwen3_5(vllm)


def edits(vllm: Installation) -> Edits:
    transformers = vllm.beside("transformers")
    if transformers and abilities.reads_v5_tokenizers(transformers):
        raise Skipped("ours are for transformers 4, and 5.2 has its own: upgrade transformers")
    # A vendor's model is written against the vendor's config, so theirs stays in charge.
    known = abilities.qwen3_5_configs(vllm)
    lacking = {model_type: name for model_type, name in CLASSES.items() if model_type not in known}
    if vllm.holds(layout.CONFIG_LOADER, LAZY_TABLE):
        return by_name(lacking)
    hooks: list[Edit] = []
    for model_type, name in lacking.items():
        hooks += [
            AddImport(f"from {OURS} import {name}"),
            AddEntry("_CONFIG_REGISTRY", model_type, name),
        ]
    return {layout.CONFIG_LOADER: hooks}


def by_name(classes: dict[str, str]) -> Edits:
    """From 0.10.1, the table holds names of what the package of configs exports."""
    return {
        "transformers_utils/configs/__init__.py": [
            Append(f"from {OURS} import {', '.join(classes.values())}")
        ],
        layout.CONFIG_LOADER: [
            Insert(f'_CONFIG_REGISTRY["{model_type}"] = "{name}"', after=LAZY_TABLE)
            for model_type, name in classes.items()
        ],
    }


OVERLAY = Overlay(
    summary="Read Qwen3.5's configs, in the shape that this engine expects",
    yields_to=rival,
    edits=edits,
)
