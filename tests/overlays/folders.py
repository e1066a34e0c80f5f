"""Model folders as transformers 5 saves them, and programs that load them."""

import json
import shutil

import transformers

from patcher.rehearsal.tiny_model import write_tiny_model
from tests.support import write

TEXT = "Hi 你好 <think>\n<|im_start|><|extra|>"


def save_with_5(home):
    """Three folders, and what LOAD should make of each."""
    write_tiny_model(home / "source")
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        home / "source", extra_special_tokens=["<|im_start|>", "<|extra|>"]
    )
    tokenizer.save_pretrained(home / "TokenizersBackend")
    transformers.Qwen3_5MoeConfig().save_pretrained(home / "TokenizersBackend")
    saved = json.loads((home / "TokenizersBackend/tokenizer_config.json").read_text())
    assert saved["tokenizer_class"] == "TokenizersBackend"
    assert isinstance(saved["extra_special_tokens"], list)
    for name in ("Qwen2Tokenizer", "Qwen3_5Tokenizer"):
        shutil.copytree(home / "TokenizersBackend", home / name)
        write(home / name / "tokenizer_config.json", json.dumps({**saved, "tokenizer_class": name}))
    shutil.rmtree(home / "source")
    tokens = tokenizer.encode(TEXT)
    return home, [tokens, tokenizer.decode(tokens, skip_special_tokens=True), "qwen3_5_moe"]


LOADERS = {
    "vllm": """
from vllm.transformers_utils.config import get_config
from vllm.transformers_utils.tokenizer import get_tokenizer as load_tokenizer
load_config = lambda folder: get_config(folder, False)""",
    "transformers": """
from transformers import AutoConfig, AutoTokenizer
load_config, load_tokenizer = AutoConfig.from_pretrained, AutoTokenizer.from_pretrained""",
}
LOAD = f"""
import sys
result = []
for folder in sys.argv[1:]:
    try:
        tokenizer = load_tokenizer(folder)
    except Exception as error:
        result.append(type(error).__name__)
        continue
    tokens = tokenizer.encode({TEXT!r})
    text = tokenizer.decode(tokens, skip_special_tokens=True)
    result.append([tokens, text, load_config(folder).model_type])
"""
