"""Let transformers 4 load a tokenizer that transformers 5 saved, leaving its folder as it is."""

from __future__ import annotations

import functools
from typing import Any, Callable


def reading_v5(from_pretrained: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `AutoTokenizer.from_pretrained`, bound or as it stands in its class."""

    @functools.wraps(from_pretrained)
    def load(*args: Any, **options: Any) -> Any:
        # Imported late, because that module may be the one that is importing us.
        from transformers.models.auto.tokenization_auto import (
            get_tokenizer_config,
            tokenizer_class_from_name,
        )
        from transformers.tokenization_utils_fast import PreTrainedTokenizerFast

        inputs = args[1:] if args and isinstance(args[0], type) else args
        source = inputs[0] if inputs else options.get("pretrained_model_name_or_path")
        where = ("revision", "cache_dir", "token", "subfolder", "local_files_only")
        saved = get_tokenizer_config(source, **{k: options[k] for k in where if k in options})

        options = {**_special_tokens(saved), **options}
        name = saved.get("tokenizer_class")
        is_v5_class = name == "TokenizersBackend" or (
            saved.get("backend") == "tokenizers" and name and not tokenizer_class_from_name(name)
        )
        if is_v5_class and "auto_map" not in saved:
            return PreTrainedTokenizerFast.from_pretrained(*inputs, **options)
        return from_pretrained(*args, **options)

    return load


def _special_tokens(saved: dict[str, Any]) -> dict[str, Any]:
    """Version 5 gave the name `extra_special_tokens` to the list, and renamed the dict."""
    listed = saved.get("extra_special_tokens")
    if not isinstance(listed, list):
        return {}
    return {
        "additional_special_tokens": [*(saved.get("additional_special_tokens") or []), *listed],
        "extra_special_tokens": saved.get("model_specific_special_tokens") or {},
    }
