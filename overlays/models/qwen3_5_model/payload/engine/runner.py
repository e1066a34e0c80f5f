"""One rank's model and memory."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from vllm.logger import init_logger
from vllm.sampling_params import SamplingParams
from vllm.sequence import ExecuteModelRequest, SequenceData, SequenceGroupMetadata

from ..network import lookback
from ..network.batch import Memory
from ..network.checkpoint import Weights, open_checkpoint
from ..network.kernel_trial import kernel_is_sound
from ..network.model import Qwen3_5Model, Result
from ..network.pages import Geometry, KVCache
from ..network.rotary import Rotary
from ..network.states import States
from ..network.step import BLANK, Chunk, Decode, Step
from .agenda import Agenda
from .findings import inspect
from .layout import Layout
from .outputs import Outcome
from .sampling import Sampling
from .scheduler import Work

if TYPE_CHECKING:
    from vllm.config import (
        CacheConfig,
        DeviceConfig,
        LoadConfig,
        ModelConfig,
        ParallelConfig,
        SchedulerConfig,
    )

logger = init_logger(__name__)


class Runner:
    lora_manager = None  # vLLM's worker asks.

    def __init__(
        self,
        model_config: ModelConfig,
        parallel_config: ParallelConfig,
        scheduler_config: SchedulerConfig,
        device_config: DeviceConfig,
        cache_config: CacheConfig,
        *,
        load_config: LoadConfig,
        **unused: Any,
    ) -> None:
        self._model_config, self._device_config = model_config, device_config
        self._load_config, self._config = load_config, model_config.hf_text_config
        self._speculation: Any = getattr(model_config, "speculation", None)
        self._chunk = min(scheduler_config.max_num_batched_tokens, model_config.max_model_len)
        self._query_heads = model_config.get_num_attention_heads(parallel_config)
        self.vocab_size = self._config.vocab_size
        self.layout = Layout.of(model_config, scheduler_config, cache_config)
        self.geometry = Geometry(
            self._config.layer_types.count("full_attention") + bool(self._speculation),
            model_config.get_num_kv_heads(parallel_config),
            self._config.head_dim,
            cache_config.block_size,
            model_config.dtype,
        )

    @torch.inference_mode()
    def load_model(self) -> None:
        config, device = self._config, self._device_config.device
        weights = self._open(self._model_config.model, self._model_config.revision)
        # The head is looked for first, so that its absence is reported before a long load.
        head = self._speculation and self._speculation.find_head(weights, self._open)
        self.model = Qwen3_5Model(config, weights)
        if head:
            self.model.drafter = self._speculation.drafter(config, head, self.model.vocabulary)
        self.sampling = Sampling(device)
        try:
            states = States(config, self.layout.store.stop, self.geometry.dtype, device)
        except torch.cuda.OutOfMemoryError:
            raise ValueError(
                f"Qwen3.5's recurrent states don't fit. {self.layout.advice}"
            ) from None
        self.memory = Memory(
            KVCache(self.geometry, 1, 0, device),
            states,
            Rotary(config, self._model_config.max_model_len + self.layout.width, device),
            device,
            kernel_is_sound(self.geometry, self._query_heads, device),
        )
        logger.info(
            "Qwen3.5: recurrent states take %.0f MiB, for %d sequences and %d saved prefixes. "
            "The KV cache has %d layers.",
            *(states.size / 2**20, self.layout.sequences, self.layout.saved, self.geometry.layers),
        )

    @torch.inference_mode()
    def profile_run(self) -> None:
        """The largest step, beside the room that attention takes at the window's end."""
        room = lookback.workspace(self.geometry, self._model_config.max_model_len)
        reserved = torch.empty(room, dtype=torch.uint8, device=self.memory.device)
        agenda = Agenda(self._largest_request(), self.layout.width)
        result = self.run(agenda.step)
        if result.logits is not None:
            self.conclude(agenda, result)
        del reserved

    def allocate_cache(self, blocks: int, swap: int) -> None:
        self.memory.cache = KVCache(self.geometry, blocks, swap, self.memory.device)

    def tidy(self, step: Step) -> None:
        self.memory.cache.tidy(step.chores)
        self.memory.states.copy(step.chores.copy_states)

    def run(self, step: Step) -> Result:
        return self.model(step, self.memory)

    def conclude(self, agenda: Agenda, result: Result) -> list[Outcome]:
        """On the first rank."""
        drafts, failures = inspect(agenda, result, self.model.stack.names)
        outcomes = self.sampling(agenda, result.logits, drafts)
        for request, failure in failures.items():
            outcomes[request] = Outcome(failure=failure)
        return outcomes

    def _open(self, source: str, revision: str | None = None) -> Weights:
        dtype, device = self.geometry.dtype, self._device_config.device
        return open_checkpoint(source, revision, self._load_config, dtype, device)

    def _largest_request(self) -> ExecuteModelRequest:
        """A full chunk and a decode for each seat, all in one block and one seat."""
        params = SamplingParams(top_p=0.9, presence_penalty=1.0, repetition_penalty=1.1)
        tokens = [token % self.vocab_size for token in range(self._chunk)]
        blocks = np.zeros((self._chunk + self.layout.width) // self.geometry.block_size + 1, int)
        seat = self.layout.seats[0]
        chunk = Work(chunk=Chunk(tokens, 0, blocks, BLANK, [(len(tokens), seat)]))
        decode = Work(decodes=[Decode([0], 1, blocks, BLANK, seat)], choices=(0,))
        data = {0: SequenceData.from_seqs([0])}
        return ExecuteModelRequest(
            [
                SequenceGroupMetadata("profile", work is chunk, data, params, {}, state=work)
                for work in [chunk, *[decode] * self.layout.sequences]
            ]
        )
