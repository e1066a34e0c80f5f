"""What --speculative-config asks for. Our model finds it as `model_config.speculation`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Callable

from vllm._overlays.qwen3_5_model import serves

if TYPE_CHECKING:
    from vllm.config import EngineConfig
    from vllm.engine.llm_engine import LLMEngine

_METHODS = ("mtp", "qwen3_5_mtp", "qwen3_next_mtp")
_KEYS = ("method", "num_speculative_tokens", "model")
_MOST = 8


@dataclass(frozen=True)
class Speculation:
    count: int
    source: str | None  # The checkpoint that has the head, if not the model's own.

    @classmethod
    def read(cls, fields: Any) -> Speculation:
        if not isinstance(fields, dict):
            raise ValueError(f"expected a JSON object, found {fields!r}")
        if unknown := sorted(set(fields) - set(_KEYS)):
            raise ValueError(f"unknown key {unknown[0]!r}; the keys are {', '.join(_KEYS)}")
        method, count, source = map(fields.get, _KEYS)
        if method not in _METHODS:
            raise ValueError(f"method is {method!r}, but must be one of {', '.join(_METHODS)}")
        if type(count) is not int or not 1 <= count <= _MOST:
            raise ValueError(f"num_speculative_tokens is {count!r}, but must be from 1 to {_MOST}")
        if source is not None and not (isinstance(source, str) and source):
            raise ValueError(f"model is {source!r}, but must name a checkpoint")
        return cls(count, source)

    def add_to(self, config: EngineConfig) -> None:
        if not serves(config.model_config):
            hf_config = config.model_config.hf_config
            if not hf_config.model_type.startswith("qwen3_5"):
                names = hf_config.architectures
                raise ValueError(f"--speculative-config is for Qwen3.5 and 3.6, not {names}.")
            raise ValueError(
                "--speculative-config needs patcher's Qwen3.5 model, which isn't in charge here. "
                "To use it in place of the vendor's, run `patcher apply --with qwen3-5-model`."
            )
        config.model_config.speculation = self
        config.scheduler_config.num_lookahead_slots = self.count

    def find_head(self, weights: Any, open_checkpoint: Callable[[str], Any]) -> Any:
        weights = open_checkpoint(self.source) if self.source else weights
        if not any(name.startswith("mtp.") for name in weights.files):
            raise ValueError(
                f"{weights.source} has no mtp.* weights; fine-tunes often lose them. Name a "
                'checkpoint that has the head in --speculative-config, as "model".'
            )
        return weights / "mtp"

    def drafter(self, config: Any, weights: Any, vocabulary: Any) -> Any:
        from .head import Head

        return Head(config, weights, vocabulary, self.count)

    def observers(self, engine: LLMEngine) -> list[Callable[..., None]]:
        from .counters import Counters

        logger = engine.stat_loggers.get("prometheus") if engine.log_stats else None
        return [Counters(logger, self.count)] if logger else []
