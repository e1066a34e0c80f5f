"""Refuse at start-up what the model can't do, and choose what `auto` leaves open."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from vllm.logger import init_logger

if TYPE_CHECKING:
    from vllm.config import EngineConfig, ParallelConfig
    from vllm.engine.arg_utils import EngineArgs

logger = init_logger(__name__)

# What each rank takes an equal share of.
_DIVIDED = (
    "linear_num_key_heads",
    "linear_num_value_heads",
    "intermediate_size",
    "moe_intermediate_size",
    "shared_expert_intermediate_size",
)


def settle(arguments: EngineArgs, config: EngineConfig) -> None:
    model = config.model_config
    if refused := [*_flags(config), *_features(model.hf_text_config, config.parallel_config)]:
        raise ValueError(f"patcher's Qwen3.5 model can't run with {'; '.join(refused)}.")
    if arguments.dtype == "auto":
        logger.info("Qwen3.5 runs in float16, which this card's matmul is made for.")
        model.dtype = torch.float16
    model.use_async_output_proc = False  # The scheduler must know how a step ended.


def _flags(config: EngineConfig) -> Iterator[str]:
    scheduler, cache, model = config.scheduler_config, config.cache_config, config.model_config
    used = {
        f"a quantised checkpoint ({model.quantization})": model.quantization,
        "--enable-lora": config.lora_config,
        "--enable-prompt-adapter": config.prompt_adapter_config,
        "--pipeline-parallel-size": config.parallel_config.pipeline_parallel_size > 1,
        "--num-scheduler-steps": scheduler.is_multi_step,
        "--speculative-model (use --speculative-config)": config.speculative_config,
        "--scheduling-policy priority": scheduler.policy == "priority",
        "--kv-cache-dtype": cache.cache_dtype != "auto",
        "--cpu-offload-gb": cache.cpu_offload_gb,
        "the old block manager": not scheduler.use_v2_block_manager,
        "VLLM_USE_RAY_SPMD_WORKER": scheduler.send_delta_data,
        "this --load-format": config.load_config.load_format not in ("auto", "safetensors"),
    }
    return (name for name, is_used in used.items() if is_used)


def _features(text: Any, parallel: ParallelConfig) -> Iterator[str]:
    if not text.model_type.startswith("qwen3_5"):  # A kit may have given Qwen3's names to Qwen3.5.
        yield f"config.json's model_type {text.model_type!r}"
        return
    if text.attention_bias:
        yield "config.json's attention_bias"
    if text.hidden_act != "silu":
        yield f"config.json's hidden_act {text.hidden_act!r}"
    for kind in sorted(set(text.layer_types) - {"full_attention", "linear_attention"}):
        yield f"config.json's layer type {kind!r}"
    if "full_attention" not in text.layer_types:
        yield "no full_attention among config.json's layer_types"
    ranks, key_heads = parallel.tensor_parallel_size, text.num_key_value_heads
    uneven = [name for name in _DIVIDED if (getattr(text, name, None) or 0) % ranks]
    if key_heads % ranks and ranks % key_heads:
        uneven.append("num_key_value_heads")
    for name in uneven:
        yield f"tensor parallel {ranks}, which doesn't divide {name} of {getattr(text, name)}"
