from patcher.api import AddImport, Edits, Installation, Overlay, Replace, abilities, layout


def edits(vllm: Installation) -> Edits:
    file = layout.tokenizer_loader(vllm) or layout.TOKENIZER_LOADERS[0]
    return {
        file: [
            AddImport("from vllm._overlays.v5_tokenizer import reading_v5"),
            Replace(
                "AutoTokenizer.from_pretrained",
                "reading_v5(AutoTokenizer.from_pretrained)",
                within="get_tokenizer" if file == layout.TOKENIZER_LOADERS[0] else "",
            ),
        ]
    }


OVERLAY = Overlay(
    summary="Load tokenizers that transformers 5 saved",
    yields_to=abilities.made_for_qwen3_5,
    edits=edits,
)
