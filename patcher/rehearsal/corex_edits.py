"""Turn upstream vLLM 0.6.3 into a tree that behaves like CoreX's, faults included."""

from patcher.edits import AddEntry, AddImport, Edit, Insert, Replace

_KERNELS = AddImport("import ixformer.functions as ixf_F")
_REGEX: list[Edit] = [Replace("import re", "import regex as re")]

# The vendor's additions to the registry. The sandbox has a placeholder for each.
VENDOR_MODELS = {
    "Glm4ForCausalLM": "glm4",
    "Qwen3ForCausalLM": "qwen3",
    "Qwen3MoeForCausalLM": "qwen3_moe",
    "Qwen2_5_VLForConditionalGeneration": "qwen2_5_vl",
}


def _kernel(upstream: str, call: str) -> Edit:
    return Replace(f"torch.ops.{upstream}(...)", f"ixf_F.{call}")


EDITS: dict[str, list[Edit]] = {
    # The files that our overlays edit too.
    "entrypoints/openai/api_server.py": _REGEX,
    "entrypoints/openai/tool_parsers/hermes_tool_parser.py": _REGEX,
    "entrypoints/openai/tool_parsers/llama_tool_parser.py": _REGEX,
    "entrypoints/openai/tool_parsers/mistral_tool_parser.py": _REGEX,
    "model_executor/models/registry.py": [
        AddEntry(
            "_MULTIMODAL_MODELS" if "VL" in name else "_TEXT_GENERATION_MODELS",
            name,
            f'("{module}", "{name}")',
        )
        for name, module in VENDOR_MODELS.items()
    ],
    "config.py": [
        Replace(
            "rope_type == 'mrope'",
            'rope_type in ("mrope", "default")',
            within="_get_and_verify_max_len",
        )
    ],
    # Always eager, and workers are spawned.
    "engine/arg_utils.py": [
        Replace("self.enforce_eager", "True", within="EngineArgs.create_model_config"),
        Replace("self.disable_custom_all_reduce", "True", within="EngineArgs.create_engine_config"),
    ],
    "envs.py": [
        Replace(
            "os.getenv('VLLM_WORKER_MULTIPROC_METHOD', 'fork')",
            'os.getenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")',
        )
    ],
    # The card passes for CUDA, but has no NVML.
    "platforms/__init__.py": [Replace("is_cuda = False", "is_cuda = not is_tpu")],
    "platforms/cuda.py": [
        Insert(
            "warn_if_different_devices = lambda: None", after="def warn_if_different_devices(): ..."
        ),
        Replace(
            "get_physical_device_capability(physical_device_id)", "(9, 0)", within="CudaPlatform"
        ),
        Replace(
            "get_physical_device_total_memory(physical_device_id)",
            "32 << 30",
            within="CudaPlatform",
        ),
    ],
    # Kernels come from ixformer, and two are called by names that it lacks.
    "_custom_ops.py": [
        _KERNELS,
        Replace("import vllm._C", "import vllm.utils"),
        Replace("from torch.library import impl_abstract as register_fake", "register_fake = None"),
        _kernel("_C.silu_and_mul", "silu_and_mul(x, out)"),
        _kernel("_C.rms_norm", "rms_norm(input, weight, out, epsilon)"),
        _kernel("_C.fused_add_rms_norm", "fused_add_rms_norm(input, residual, weight, epsilon)"),
        Replace("torch.ops._C.rotary_embedding", "ixf_F.vllm_rotary_embedding_neox"),
        _kernel(
            "_C.paged_attention_v1",
            "vllm_single_query_cached_kv_attention(out, query, key_cache, value_cache, "
            "num_kv_heads, scale, block_tables, seq_lens, block_size, max_seq_len, alibi_slopes)",
        ),
        _kernel(
            "_C_cache_ops.reshape_and_cache",
            "vllm_cache_ops_reshape_and_cache(key, value, key_cache, value_cache, "
            "slot_mapping.int())",
        ),
        Replace("torch.ops._C_cache_ops.copy_blocks", "ixf_F.copy_blocks"),
        Replace("torch.ops._C_cache_ops.swap_blocks", "ixf_F.swap_blocks"),
        Replace("torch.ops._moe_C.topk_softmax", "ixf_F.vllm_moe_topk_softmax"),
    ],
    "model_executor/layers/linear.py": [_KERNELS, Replace("F.linear", "ixf_F.linear")],
    "model_executor/layers/vocab_parallel_embedding.py": [
        _KERNELS,
        Replace("F.linear", "ixf_F.linear"),
    ],
    "attention/ops/paged_attn.py": [
        Insert("use_v1 = True", after="use_v1 = max_seq_len <= 8192 and ...")
    ],
    "attention/backends/xformers.py": [
        Replace(
            "from xformers import ops as xops", "from ixformer.contrib.xformers import ops as xops"
        ),
        Replace(
            "self.num_kv_heads != self.num_heads",
            "False",
            within="XFormersImpl._run_memory_efficient_xformers_forward",
        ),
        Insert(
            "self.head_mapping = (torch.arange(num_heads) // self.num_queries_per_kv).int()",
            after="self.num_queries_per_kv = ...",
            within="XFormersImpl.__init__",
        ),
        Replace(
            "PagedAttention.forward_decode(...)",
            "PagedAttention.forward_decode(decode_query, key_cache, value_cache, block_tables_arg, "
            "seq_lens_arg, max_seq_len_arg, self.kv_cache_dtype, self.head_mapping, self.scale, "
            "self.alibi_slopes, k_scale, v_scale)",
        ),
    ],
    # torch is 2.1.
    "worker/model_runner.py": [
        Replace("torch._dynamo.config.cache_size_limit = ...", "_CACHE_SIZE_LIMIT = None"),
        Replace("torch._dynamo.config.accumulated_cache_size_limit = ...", "_TOTAL_LIMIT = None"),
        Replace("dump_input_when_exception(...)", "(lambda execute: execute)"),
    ],
    "model_executor/layers/layernorm.py": [Replace("torch.compiler.is_compiling()", "not False")],
    "model_executor/layers/rejection_sampler.py": [
        Replace("torch.jit.script", "(lambda function: function)")
    ],
    "model_executor/guided_decoding/outlines_logits_processors.py": [
        AddImport("from outlines.caching import disable_cache"),
        Insert("disable_cache()", before="class BaseLogitsProcessor: ..."),
    ],
    # Without Triton, forward_prefix calls a kernel that is never imported.
    "triton_utils/importing.py": [Replace("HAS_TRITON = ...", "HAS_TRITON = False")],
    "triton_utils/__init__.py": [Replace("HAS_TRITON", "True")],
    "model_executor/layers/fused_moe/__init__.py": [Replace("HAS_TRITON", "True")],
    # With nothing to sample, every rank goes on with logits, where only the first should.
    "model_executor/layers/logits_processor.py": [
        Insert(
            "if not len(hidden_states) and not self.logits_as_input:\n"
            "    logits = torch.empty(0, len(lm_head.weight)).to(hidden_states)",
            before="logits is not None",
            within="LogitsProcessor.forward",
        ),
        Replace(
            "logits = self._get_logits(...)",
            "logits = self._get_logits(hidden_states, lm_head, embedding_bias) "
            "if len(hidden_states) else None",
        ),
    ],
    # Sums go through ixformer, and `broadcast` does nothing.
    "distributed/parallel_state.py": [
        AddImport("from ixformer.distributed import all_reduce"),
        Replace(
            "torch.distributed.all_reduce(...)",
            "all_reduce(input_, group=self.device_group, async_op=True)",
            within="GroupCoordinator._all_reduce_in_place",
        ),
        Replace("torch.distributed.broadcast(...)", "None", within="GroupCoordinator.broadcast"),
        Replace("use_pynccl and self.world_size > 1", "False", within="GroupCoordinator.__init__"),
    ],
}
