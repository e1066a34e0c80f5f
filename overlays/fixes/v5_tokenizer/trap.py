from patcher.traps import Installation, Launch, Trap, abilities


def old_transformers(vllm: Installation, file: str) -> bool:
    if transformers := vllm.beside("transformers"):
        return not abilities.reads_v5_tokenizers(transformers)
    return not abilities.made_for_qwen3_5(vllm)


def saved_by_transformers_5(launch: Launch) -> str | None:
    saved = launch.tokenizer_config()
    is_v5 = saved.get("tokenizer_class") == "TokenizersBackend"
    return "--model" if is_v5 or isinstance(saved.get("extra_special_tokens"), list) else None


TRAP = Trap(
    file="transformers_utils/tokenizer.py",
    effect="tokenizers that transformers 5 saved don't load",
    detect=old_transformers,
    cause=saved_by_transformers_5,
    certain=True,
    in_any_release=True,
)
