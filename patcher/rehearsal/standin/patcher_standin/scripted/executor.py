"""For the V0 engine: an executor with no workers. The scheduler is the tree's."""

from __future__ import annotations

import inspect
import sys
from typing import Any

from .sampler import ScriptedSampler, top_logprobs

_WINDOWS = 8  # The pretended KV cache has room for this many sequences of max_model_len.
_OUR_OUTPUTS = (
    ("vllm._overlays.qwen3_5_model.core.output_processor", "GroupOutput"),
    ("vllm._overlays.qwen3_5_model.engine.outputs", "Outcome"),  # An earlier release's.
)


def script_executor(module: Any, replies: list[dict[str, str]]) -> None:
    class Executor(ScriptedExecutor):
        script = replies

    for name in ("LLMEngine", "AsyncLLMEngine"):
        if engine := vars(module).get(name):
            engine._get_executor_cls = classmethod(lambda cls, config: Executor)


class ScriptedExecutor:
    uses_ray = is_sleeping = False
    script: list[dict[str, str]]

    def __init__(self, vllm_config: Any = None, **configs: Any) -> None:
        configs = vars(vllm_config) if vllm_config else configs
        self._model, self._cache = configs["model_config"], configs["cache_config"]
        self._sampler = ScriptedSampler(self._model, self.script)

    def determine_num_available_blocks(self) -> tuple[int, int]:
        return _WINDOWS * (self._model.max_model_len // self._cache.block_size + 1), 0

    def execute_model(self, execute_model_req: Any) -> list[Any]:
        from vllm.model_executor.layers.sampler import SamplerOutput
        from vllm.sequence import CompletionSequenceGroupOutput

        groups = execute_model_req.seq_group_metadata_list
        # Where our Qwen3.5 model is in charge, the engine expects what its worker returns.
        loaded = (getattr(sys.modules.get(module), name, None) for module, name in _OUR_OUTPUTS)
        output = next(filter(None, loaded), CompletionSequenceGroupOutput)
        outputs = [output(self._samples(group), None) for group in groups]
        if execute_model_req.async_callback:
            execute_model_req.async_callback()
        return [SamplerOutput(outputs)]

    async def execute_model_async(self, execute_model_req: Any) -> list[Any]:
        return self.execute_model(execute_model_req)

    def _samples(self, group: Any) -> list[Any]:
        from vllm.sequence import Logprob, SequenceOutput

        params, samples = group.sampling_params, []
        for number, sequence in group.seq_data.items() if group.do_sample else ():
            token = self._choose(sequence, params)
            ranked = enumerate(top_logprobs(token, params.logprobs or 0).items(), 1)
            logprobs = {other: Logprob(logprob, rank) for rank, (other, logprob) in ranked}
            samples += [SequenceOutput(number, token, logprobs)] * (
                params.n if group.is_prompt else 1
            )
        return samples

    def _choose(self, sequence: Any, params: Any) -> int:
        """The request's logits processors win over the script."""
        import torch

        prompt, generated = sequence.prompt_token_ids, sequence.output_token_ids
        logits = torch.zeros(self._model.get_vocab_size())
        logits[self._sampler.next_token(prompt, len(generated), params)] = 1
        for process in params.logits_processors or ():
            wants_prompt = len(inspect.signature(process).parameters) == 3
            logits = (
                process(prompt, generated, logits) if wants_prompt else process(generated, logits)
            )
        return int(logits.argmax())

    def _idle(self, *args: Any, **options: Any) -> None:
        pass

    async def _idle_async(self) -> None:
        pass

    initialize_cache = stop_remote_worker_execution_loop = check_health = shutdown = _idle
    stop_remote_worker_execution_loop_async = check_health_async = _idle_async


def enforce_no_grammar(guided_decoding: Any) -> None:
    """Turn guided decoding off, since each release needs its own grammar libraries."""

    async def none(*args: Any, **options: Any) -> None:
        return None

    guided_decoding.get_guided_decoding_logits_processor = none
    guided_decoding.get_local_guided_decoding_logits_processor = lambda *args, **options: None
