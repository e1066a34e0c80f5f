"""Ask for speculation as a given vLLM wants it. Its source tells how; its version may lie."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from patcher.errors import DoesNotFit

Method = Literal["none", "mtp", "draft", "ngram"]
CONFIG, SEPARATE = "--speculative-config", "--speculative-model"
SPECULATING = (CONFIG, SEPARATE, "--num-speculative-tokens")
TOKEN_IDS = "--return-tokens-as-token-ids"  # Logprobs then name tokens "token_id:N".
_ARGUMENTS, _CONFIGS = "engine/arg_utils.py", ("config.py", "config/speculative.py")
_LOOKUP = 4  # The longest n-gram that is sought, unless an option says otherwise.
# Keys of --speculative-config, where the separate flag has another name.
_FLAG_NAMES = {
    "model": "speculative-model",
    "prompt_lookup_max": "ngram-prompt-lookup-max",
    "prompt_lookup_min": "ngram-prompt-lookup-min",
    "acceptance_method": "spec-decoding-acceptance-method",
    "posterior_threshold": "typical-acceptance-sampler-posterior-threshold",
    "posterior_alpha": "typical-acceptance-sampler-posterior-alpha",
    "disable_logprobs": "disable-logprobs-during-spec-decoding",
    "draft_tensor_parallel_size": "speculative-draft-tensor-parallel-size",
    "quantization": "speculative-model-quantization",
    "max_model_len": "speculative-max-model-len",
    "disable_by_batch_size": "speculative-disable-by-batch-size",
}


@dataclass(frozen=True)
class Speculation:
    method: Method
    tokens: int
    model: str | None = None  # The draft model, or another checkpoint's MTP head.
    options: Mapping[str, Any] = field(default_factory=dict)  # As in --speculative-config.


@dataclass(frozen=True)
class FlagSyntax:
    name: str  # What messages call this vLLM.
    has_config: bool
    has_separate: bool
    mtp: str | None = None  # This vLLM's name for the MTP method.

    @classmethod
    def of_source(cls, name: str, read: Callable[[str], bytes]) -> "FlagSyntax":
        """`read` gives a file of the package, and nothing for one that is absent."""
        arguments, configs = read(_ARGUMENTS), b"".join(map(read, _CONFIGS))
        has_config, has_separate = _quotes(arguments, CONFIG), _quotes(arguments, SEPARATE)
        mtp = next((m for m in ("mtp", "deepseek_mtp") if _quotes(configs, m)), None)
        # An overlay brings the flag and the method together, and leaves config.py as it was.
        return cls(name, has_config, has_separate, mtp or ("mtp" if has_config else None))

    @classmethod
    def of_help(cls, name: str, text: str) -> "FlagSyntax":
        has_config, has_separate = (bool(re.search(rf"{f}\s", text)) for f in (CONFIG, SEPARATE))
        return cls(name, has_config, has_separate, "mtp" if has_config else None)

    def flags(self, wanted: Speculation) -> list[str]:
        if wanted.method == "none":
            return []
        settings: dict[str, Any] = {"num_speculative_tokens": wanted.tokens}
        settings |= {"model": wanted.model} if wanted.model else {}
        settings |= {"prompt_lookup_max": _LOOKUP} if wanted.method == "ngram" else {}
        settings |= wanted.options
        if wanted.method == "mtp":
            return self._for_mtp(settings)
        is_ngram = wanted.method == "ngram"
        if self.has_separate:  # Where both exist, --speculative-config may know only MTP.
            return _separately({"model": "[ngram]"} | settings if is_ngram else settings)
        if self.has_config:
            return [CONFIG, json.dumps({"method": "ngram"} | settings if is_ngram else settings)]
        raise DoesNotFit(f"{self.name} can't speculate: it has neither {CONFIG} nor {SEPARATE}")

    def _for_mtp(self, settings: dict[str, Any]) -> list[str]:
        if self.mtp is None:
            raise DoesNotFit(
                f"The tree has no MTP: {self.name} has no {CONFIG}",
                "On vLLM 0.6.3, `patcher apply` adds it with our model. Where the tree has a "
                "model of its own, that takes --with qwen3-5-model.",
            )
        if self.has_config:
            return [CONFIG, json.dumps({"method": self.mtp} | settings)]
        return _separately(settings)


RECENT = FlagSyntax("a recent vLLM", has_config=True, has_separate=False, mtp="mtp")


def _quotes(source: bytes, word: str) -> bool:
    return any(f"{quote}{word}{quote}".encode() in source for quote in "'\"")


def _separately(settings: Mapping[str, Any]) -> list[str]:
    return [
        word
        for key, value in settings.items()
        for word in (f"--{_FLAG_NAMES.get(key, key.replace('_', '-'))}", str(value))
    ]
