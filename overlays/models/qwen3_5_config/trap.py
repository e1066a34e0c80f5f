from patcher.traps import Installation, Trap, abilities, causes


def config_unknown(vllm: Installation, file: str) -> bool:
    if not vllm.beside("transformers") and abilities.made_for_qwen3_5(vllm):
        return False  # The newest take the configs from a transformers that they require.
    return not {"qwen3_5", "qwen3_5_moe"} <= set(abilities.qwen3_5_configs(vllm))


TRAP = Trap(
    file=abilities.CONFIG_LOADER,
    effect="Qwen3.5's config doesn't load, so the engine can't size its cache",
    detect=config_unknown,
    cause=causes.qwen3_5,
    certain=True,
    in_any_release=True,
)
