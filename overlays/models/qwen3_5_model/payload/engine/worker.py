"""vLLM's worker, with our runner. The vendor's runner and attention are never entered."""

from __future__ import annotations

from typing import Any

import torch
from vllm.distributed import broadcast_tensor_dict
from vllm.model_executor.layers.sampler import SamplerOutput
from vllm.sequence import ExecuteModelRequest
from vllm.worker.worker import Worker

from ..network.step import Step
from .agenda import Agenda
from .runner import Runner


class Qwen3_5Worker(Worker):
    model_runner: Runner

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options, model_runner_cls=Runner)

    def get_cache_block_size_bytes(self) -> int:
        return self.model_runner.geometry.block_bytes

    def initialize_cache(self, num_gpu_blocks: int, num_cpu_blocks: int) -> None:
        try:
            super().initialize_cache(num_gpu_blocks, num_cpu_blocks)
        except ValueError as error:
            advice = self.model_runner.layout.advice
            raise ValueError(f"{error} Recurrent states take memory too. {advice}") from None

    @torch.inference_mode()
    def execute_model(
        self, execute_model_req: ExecuteModelRequest | None = None
    ) -> list[Any] | None:
        """The other ranks call this in a loop, until the first has no request."""
        runner, agenda = self.model_runner, None
        if execute_model_req is not None:
            agenda = Agenda(execute_model_req, runner.layout.width)
        step = self._share(agenda.step if agenda else None)
        if step is None:
            return None
        runner.tidy(step)
        if not (step.decodes or step.chunks):
            return []
        result = runner.run(step)
        return [SamplerOutput(runner.conclude(agenda, result))] if agenda else []

    def _share(self, step: Step | None) -> Step | None:
        # The group's plain `broadcast` does nothing on this card.
        shared: Step | None = broadcast_tensor_dict({"step": step}, src=0)["step"]
        return shared

    @torch.inference_mode()
    def _init_cache_engine(self) -> None:
        config = self.cache_config
        self.model_runner.allocate_cache(config.num_gpu_blocks, config.num_cpu_blocks)

    def _warm_up_model(self) -> None:
        self.model_config.enforce_eager = True  # There are no graphs to capture.
        super()._warm_up_model()
