"""Put requests through the tree's own engine, and record the steps that rank 0 takes."""

import copy
import json
import random
from collections import deque
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from vllm import EngineArgs, LLMEngine, SamplingParams
from vllm.distributed.device_communicators.shm_broadcast import MessageQueue
from vllm.executor.gpu_executor import GPUExecutor
from vllm.model_executor.models import registry
from vllm.utils import Device

from ..trace import RANKS, Step, Trace, Workload
from .recorder import Recorder

_DECODE_STEPS = 2
_ANSWER = 4096  # Room for the tokens that a sequence gets while the others' prompts are read.


def trace(model: Path, workload: Workload, recorder: Recorder) -> Trace:
    engine = _start(model, workload)
    executor = engine.model_executor

    def step() -> tuple[Step, int]:
        """The step, and how many requests got a token in it."""
        with recorder.recording() as recorded:
            outputs = engine.step()
        if not engine.has_unfinished_requests():
            raise RuntimeError("the engine ended the request early")
        return recorded, sum(bool(output.outputs[0].token_ids) for output in outputs)

    # A chunk's cost grows evenly with its place, so a few tell the rest.
    chunks = -(-workload.context // workload.chunk)
    wanted = {0, 1, chunks // 2, chunks - 2}
    prefill: list[Step | None] = []
    _add_request(engine, workload, 0)
    answered = 0
    while not answered:
        executor.may_skip = len(prefill) not in wanted
        recorded, answered = step()
        prefill.append(recorded if recorded.order else None)

    for number in range(1, workload.sequences):
        _add_request(engine, workload, number)
    while answered < workload.sequences:
        _, answered = step()
    step()  # The first decode of a batch builds what later ones reuse.
    return Trace(prefill, [step()[0] for _ in range(_DECODE_STEPS)])


class _RankZero(GPUExecutor):  # type: ignore[misc]
    may_skip = False
    _no_tokens: Any = None  # What the worker gave for a chunk that doesn't end its prompt.

    def _init_executor(self) -> None:
        self.driver_worker = worker = self._create_worker()
        with mock.patch.object(MessageQueue, "create_from_process_group", return_value=None):
            worker.init_device()
        worker.device = self.device_config.device = torch.device("meta")
        worker.load_model()

    def determine_num_available_blocks(self) -> tuple[int, int]:
        return self.cache_config.num_gpu_blocks_override, 0

    def execute_model(self, execute_model_req: Any) -> Any:
        samples = any(group.do_sample for group in execute_model_req.seq_group_metadata_list)
        if self.may_skip and not samples:
            return copy.deepcopy(self._no_tokens)
        outputs = super().execute_model(execute_model_req)
        if not samples:
            self._no_tokens = copy.deepcopy(outputs)
        return outputs


def _start(model: Path, workload: Workload) -> Any:
    _name_a_known_architecture(model / "config.json")
    registry._run_in_subprocess = lambda inspect: inspect()  # Another process has no kernels.
    length = workload.context + _ANSWER
    drafting = {"method": "mtp", "num_speculative_tokens": workload.drafts}
    arguments = EngineArgs(
        str(model),
        skip_tokenizer_init=True,
        dtype="float16",
        tensor_parallel_size=RANKS,
        distributed_executor_backend="mp",
        disable_custom_all_reduce=True,
        max_model_len=length,
        max_num_seqs=workload.sequences,
        enable_chunked_prefill=True,
        max_num_batched_tokens=workload.chunk,
        enable_prefix_caching=True,
        block_size=16,
        num_gpu_blocks_override=workload.sequences * length // 15,
        swap_space=0,
        **({"speculative_config": drafting} if workload.drafts else {}),
    )
    with mock.patch("vllm.config.cuda_device_count_stateless", return_value=RANKS):
        config = arguments.create_engine_config()
    engine = LLMEngine(**config.to_dict(), executor_class=_RankZero, log_stats=False)
    if workload.scattered:
        _shuffle_free_blocks(engine)
    return engine


def _name_a_known_architecture(path: Path) -> None:
    """Some trees know the model only by its name for text, and their users edit the config."""
    config = json.loads(path.read_text())
    names, known = config["architectures"], registry.ModelRegistry.get_supported_archs()
    if set(names).isdisjoint(known):
        names[0] = names[0].replace("ConditionalGeneration", "CausalLM")
        path.write_text(json.dumps(config))


def _shuffle_free_blocks(engine: Any) -> None:
    allocators = engine.scheduler[0].block_manager.block_allocator._allocators
    pool = allocators[Device.GPU]._hashless_allocator
    free = list(pool._free_block_indices)
    pool._free_block_indices = deque(random.Random(0).sample(free, len(free)))


def _add_request(engine: Any, workload: Workload, number: int) -> None:
    # The upper half of a vocabulary holds the tokens that stand for images.
    ordinary = range(engine.model_config.get_vocab_size() // 2)
    prompt = random.Random(number).choices(ordinary, k=workload.context)
    # Qwen's generation_config.json asks for these.
    how = {"temperature": 1, "top_p": 0.95, "top_k": 20} if workload.sampled else {"temperature": 0}
    params = SamplingParams(max_tokens=_ANSWER, ignore_eos=True, **how)
    engine.add_request(str(number), {"prompt_token_ids": prompt}, params)
