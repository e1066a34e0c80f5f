"""Scripted replies: raise the logit of the script's next token. The rest is the engine's."""

from __future__ import annotations

import functools
from typing import Any

# This logit bonus outweighs any penalty, but not a grammar's minus infinity.
_BOOST = 10_000.0


def script_sampler(module: Any, replies: list[dict[str, str]]) -> None:
    from vllm.model_executor.layers.sampler import Sampler

    load_model, sample = module.Worker.load_model, Sampler.forward

    def load_with_script(worker: Any) -> None:
        load_model(worker)
        script = Script(worker.model_config, replies)

        def sample_scripted(sampler: Any, logits: Any, metadata: Any) -> Any:
            for group in metadata.seq_groups:
                for position, row in enumerate(group.sample_indices):
                    token = script.next_token(group.seq_data[group.seq_ids[position]])
                    if token is not None:
                        logits[row, token] += _BOOST
            return sample(sampler, logits, metadata)

        Sampler.forward = sample_scripted

    module.Worker.load_model = load_with_script


def always_sample(module: Any) -> None:
    """Our model's greedy steps would pass by the sampler, and so by the script."""
    module._is_greedy = lambda params: False


class Script:
    def __init__(self, config: Any, replies: list[dict[str, str]]) -> None:
        try:
            from vllm.tokenizers import get_tokenizer
        except ImportError:
            from vllm.transformers_utils.tokenizer import get_tokenizer

        self._replies = replies
        self._tokenizer = get_tokenizer(
            config.tokenizer, trust_remote_code=config.trust_remote_code
        )
        self.tokens_for = functools.lru_cache(maxsize=512)(self._choose)

    def next_token(self, sequence: Any) -> int | None:
        tokens = self.tokens_for(sequence.prompt_token_ids)
        return (
            tokens[min(len(sequence.output_token_ids_array), len(tokens) - 1)] if tokens else None
        )

    def _choose(self, prompt_tokens: tuple[int, ...]) -> list[int]:
        """The tokens of the first reply whose `when` is in the prompt."""
        prompt = self._tokenizer.decode(prompt_tokens, clean_up_tokenization_spaces=False)
        for reply in self._replies:
            if reply["when"] in prompt:
                output_ids = self._tokenizer.encode(reply["say"], add_special_tokens=False)
                return [*output_ids, self._tokenizer.eos_token_id]
        return []
