from patcher.api import (
    AddImport,
    Edits,
    Insert,
    Installation,
    Needless,
    Overlay,
    Skipped,
    abilities,
    decorate,
)


def edits(transformers: Installation) -> Edits:
    if abilities.reads_v5_tokenizers(transformers):
        raise Needless("this is transformers 5")
    vllm = transformers.beside("vllm")
    if vllm and (reason := abilities.made_for_qwen3_5(vllm)):
        raise Needless(f"{reason}, and our configs would get in its way")
    if not transformers.has("models/auto/configuration_auto.py"):
        raise Skipped("this transformers has no Auto classes")
    return {
        "models/auto/configuration_auto.py": [
            AddImport("from transformers._overlays.qwen3_5_config import register_unknown"),
            Insert("register_unknown(CONFIG_MAPPING)", after="CONFIG_MAPPING = ..."),
        ],
        "models/auto/tokenization_auto.py": decorate(
            "transformers._overlays.v5_tokenizer.reading_v5", to="AutoTokenizer.from_pretrained"
        ),
    }


# vLLM has hooks of its own for both, which outlast an upgrade of transformers. These are for
# everything else in the image that opens the model's folder.
OVERLAY = Overlay(
    summary="Teach AutoConfig and AutoTokenizer the same, outside vLLM",
    package="transformers",
    payloads_of=["qwen3-5-config", "v5-tokenizer"],
    edits=edits,
)
