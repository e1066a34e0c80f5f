"""Give a model the byte tokenizer, and make its configs agree."""

from typing import Any

from patcher.progress import Progress
from patcher.rehearsal.byte_tokenizer import END_OF_TEXT, END_OF_TURN, ByteTokenizer
from patcher.rehearsal.shrink.config import with_sizes
from patcher.rehearsal.shrink.folder import CONFIGS, PROCESSORS, TEMPLATE, Folder

_VISION = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
_ROLES = {"bos_token_id": END_OF_TEXT, "pad_token_id": END_OF_TEXT, "eos_token_id": END_OF_TURN}
_TOKENIZER = ByteTokenizer(tuple(_VISION.values()))
_RANKS = 8  # The vocabulary is padded, like Qwen's, so that this many ranks divide it.


def with_byte_tokenizer(folder: Folder, progress: Progress) -> Folder:
    template = folder.texts.get(TEMPLATE)
    template = template or folder.documents.get("tokenizer_config.json", {}).get("chat_template")
    if not template:
        progress("It has no chat template either: using one in Qwen3.5's format")
    configs = {name: _mended(it) for name, it in folder.documents.items() if name in CONFIGS}
    padded = _TOKENIZER.size + -_TOKENIZER.size % _RANKS
    configs["config.json"] = with_sizes(configs["config.json"], {"vocab_size": padded})
    remote_code = {name: text for name, text in folder.texts.items() if name.endswith(".py")}
    processors = {name: it for name, it in folder.documents.items() if name in PROCESSORS}
    return Folder({**configs, **processors, **_TOKENIZER.files(template)}, remote_code)


def _mended(config: dict[str, Any]) -> dict[str, Any]:
    ids = _TOKENIZER.added
    mended = dict(config)
    for key, token in {**_ROLES, **_VISION}.items():
        if config.get(key) is not None or (key in _VISION and config.get("vision_config")):
            mended[key] = ids[token]
    if isinstance(config.get("eos_token_id"), list):
        mended["eos_token_id"] = [ids[END_OF_TURN], ids[END_OF_TEXT]]
    if isinstance(config.get("text_config"), dict):
        mended["text_config"] = _mended(config["text_config"])
    return mended
