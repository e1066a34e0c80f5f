"""For the V1 engine: what answers in place of the engine core's process."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from .sampler import ScriptedSampler, top_logprobs


def script_core(async_llm: Any, replies: list[dict[str, str]]) -> None:
    def make(*, vllm_config: Any, **options: Any) -> ScriptedCore:
        return ScriptedCore(vllm_config.model_config, replies)

    async_llm.EngineCoreClient = SimpleNamespace(make_client=make, make_async_mp_client=make)
    async_llm.AsyncMPClient = make


@dataclass
class _Running:
    prompt: list[int]
    params: Any
    end: int | None
    generated: int = 0


class ScriptedCore:
    engine_ranks_managed = (0,)

    def __init__(self, model_config: Any, replies: list[dict[str, str]]) -> None:
        self.resources = SimpleNamespace(engine_dead=False, stop_requested=False)
        self._max_model_len = model_config.max_model_len
        self._sampler = ScriptedSampler(model_config, replies)
        self._running: dict[str, _Running] = {}
        self._arrival = asyncio.Event()

    async def add_request_async(self, request: Any) -> None:
        params = request.sampling_params
        end = (request if hasattr(request, "eos_token_id") else params).eos_token_id
        prompt = list(map(int, request.prompt_token_ids))
        self._running[request.request_id] = _Running(prompt, params, end)
        self._arrival.set()

    async def abort_requests_async(self, request_ids: list[str]) -> None:
        for name in request_ids:
            self._running.pop(name, None)

    async def get_output_async(self) -> Any:
        from vllm.v1.engine import EngineCoreOutputs
        from vllm.v1.metrics.stats import SchedulerStats

        # The tree merges tokens that come faster than it sends them, and a model's seldom do.
        await asyncio.sleep(0.001)
        while not self._running:
            self._arrival.clear()
            await self._arrival.wait()
        outputs = [self._step(*item) for item in list(self._running.items())]
        stats = SchedulerStats(num_running_reqs=len(self._running))
        return EngineCoreOutputs(outputs=outputs, scheduler_stats=stats)

    def _step(self, name: str, request: _Running) -> Any:
        from vllm.v1.engine import EngineCoreOutput, FinishReason

        params = request.params
        token = self._sampler.next_token(request.prompt, request.generated, params)
        request.generated += 1
        output = EngineCoreOutput(request_id=name, new_token_ids=[token])
        if params.logprobs is not None:
            output.new_logprobs = _logprobs(token, params.logprobs)
        if token == request.end and not params.ignore_eos:
            output.finish_reason = FinishReason.STOP
        elif token in (params.stop_token_ids or ()):
            output.finish_reason, output.stop_reason = FinishReason.STOP, token
        elif request.generated >= min(params.max_tokens, self._max_model_len - len(request.prompt)):
            output.finish_reason = FinishReason.LENGTH
        if output.finished:
            del self._running[name]
        return output

    async def get_supported_tasks_async(self) -> tuple[str, ...]:
        return ("generate",)

    def dp_engines_running(self) -> bool:
        return False

    def shutdown(self, *args: Any, **options: Any) -> None:
        self.resources.stop_requested = True

    async def _idle(self, *args: Any, **options: Any) -> None:
        pass

    reset_mm_cache_async = reset_prefix_cache_async = _idle


def _logprobs(token: int, count: int) -> Any:
    """The log-probabilities of one step: the sampled token first, and then the likeliest."""
    import numpy as np
    from vllm.v1.outputs import LogprobsLists

    ranked = [(token, 0.0), *top_logprobs(token, count).items()][: count + 1]
    columns = [[other for other, _ in ranked]], [[logprob for _, logprob in ranked]], [1]
    wants_arrays = "ndarray" in str(LogprobsLists.__annotations__["logprobs"])
    return LogprobsLists(*(map(np.array, columns) if wants_arrays else columns))
