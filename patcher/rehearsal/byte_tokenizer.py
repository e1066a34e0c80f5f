"""A tokenizer with a token for each byte, and Qwen's tags."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

END_OF_TEXT, START_OF_TURN, END_OF_TURN = "<|endoftext|>", "<|im_start|>", "<|im_end|>"
_TAGS = (
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
)


@dataclass(frozen=True)
class ByteTokenizer:
    more_special: Sequence[str] = ()

    @property
    def added(self) -> dict[str, int]:
        tokens = (END_OF_TEXT, START_OF_TURN, END_OF_TURN, *_TAGS, *self.more_special)
        return {token: number for number, token in enumerate(tokens, 256)}

    @property
    def size(self) -> int:
        return 256 + len(self.added)

    def files(self, template: object = None) -> dict[str, dict[str, object]]:
        """The tokenizer's JSON files, by name. The default template is in Qwen3.5's format."""
        ours = Path(__file__).with_name("chat_template.jinja")
        return {
            "tokenizer.json": self._definition(),
            "tokenizer_config.json": {
                "tokenizer_class": "PreTrainedTokenizerFast",
                "eos_token": END_OF_TURN,
                "pad_token": END_OF_TEXT,
                "additional_special_tokens": [START_OF_TURN],
                "clean_up_tokenization_spaces": False,
                "chat_template": template or ours.read_text(),
            },
        }

    def _definition(self) -> dict[str, object]:
        # The byte-level alphabet: a byte that prints is itself, and the others count up from 256.
        hidden = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
        vocabulary = {
            chr(256 + hidden.index(byte) if byte in hidden else byte): byte for byte in range(256)
        }
        byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
        plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        return {
            "version": "1.0",
            "added_tokens": [
                {"id": number, "content": token, "special": token not in _TAGS, **plain}
                for token, number in self.added.items()
            ],
            "pre_tokenizer": byte_level,
            "decoder": byte_level,
            "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
        }
