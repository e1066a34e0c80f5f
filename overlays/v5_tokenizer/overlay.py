from patcher.api import AddImport, Overlay, Replace

OVERLAY = Overlay(
    summary="Load tokenizers that transformers 5 saved",
    mends=["v5-tokenizer"],
    edits={
        "transformers_utils/tokenizer.py": [
            AddImport("from vllm._overlays.v5_tokenizer import reading_v5"),
            Replace(
                "AutoTokenizer.from_pretrained",
                "reading_v5(AutoTokenizer.from_pretrained)",
                within="get_tokenizer",
            ),
        ]
    },
)
