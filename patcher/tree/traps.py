"""Known faults of a vLLM tree, each recognised by the code that causes it."""

from collections.abc import Callable
from typing import NamedTuple

from patcher.syntax.names import bound_by
from patcher.syntax.outline import statements
from patcher.syntax.patterns import Pattern
from patcher.tree import abilities, layout
from patcher.tree.installation import Installation


class Trap(NamedTuple):
    name: str
    file: str
    effect: str
    shows: Callable[[Installation, str], bool]
    # Most were reproduced on 0.6.3. In a later engine, the same lines prove nothing.
    in_any_release: bool

    def concerns(self, vllm: Installation) -> bool:
        return self.in_any_release or layout.has_v063_engine(vllm)

    def is_present(self, vllm: Installation) -> bool:
        file = layout.renamed(vllm, self.file)
        return self.concerns(vllm) and vllm.has(file) and self.shows(vllm, file)


TRAPS: dict[str, Trap] = {}
# Our Qwen3.5 model works round the first three, and never enters the code of the others.
AVOIDED_BY_OUR_MODEL = (
    *("fused-moe", "large-heads", "idle-broadcast"),
    *("prefix-attention", "short-block-table", "empty-logits", "block-copy"),
)
_Test = Callable[[Installation, str], bool]


def _trap(
    name: str, file: str, effect: str, *, in_any_release: bool = False
) -> Callable[[_Test], _Test]:
    def register(test: _Test) -> _Test:
        TRAPS[name] = Trap(name, file, effect, test, in_any_release)
        return test

    return register


@_trap(
    "prefix-attention",
    "attention/ops/paged_attn.py",
    "chunked prefill or a prefix hit raises NameError",
)
def _kernel_never_imported(vllm: Installation, file: str) -> bool:
    kernel, module = "context_attention_fwd", vllm.syntax(file)
    unreached = {
        line
        for branch in Pattern("if HAS_TRITON: ...").find(module)
        for line in statements(branch.node)
    }
    return (
        vllm.holds(file, f"{kernel}(...)", "PagedAttention.forward_prefix")
        and vllm.holds("triton_utils/importing.py", "HAS_TRITON = False")
        and all(line in unreached for line in statements(module) if kernel in bound_by(line))
    )


@_trap(
    "empty-logits",
    "model_executor/layers/logits_processor.py",
    "above tensor parallel 1, a prompt longer than one chunk hangs the server",
)
def _other_ranks_get_logits(vllm: Installation, file: str) -> bool:
    return vllm.holds(file, "torch.empty(...)", "LogitsProcessor.forward") and not any(
        vllm.holds(file, f"sampling_metadata.seq_groups {test} None") for test in ("is", "is not")
    )


@_trap(
    "poisoned-prefix-cache",
    layout.BLOCK_MANAGER,
    "a request dropped during chunked prefill gives its retry garbage",
)
def _all_blocks_count_as_computed(vllm: Installation, file: str) -> bool:
    return vllm.holds(file, "self.block_allocator.mark_blocks_as_computed([])")


@_trap(
    "short-block-table",
    "attention/backends/utils.py",
    "after a prefix hit, later chunks attend to too few blocks",
)
def _only_cached_blocks_passed(vllm: Installation, file: str) -> bool:
    # A kit that mends this in the runner may count on the first chunk's table staying short.
    is_mended = vllm.holds("worker/model_runner.py", "inter_data.prefix_cache_hit = False")
    return vllm.holds(file, "block_table = computed_block_nums") and not is_mended


@_trap(
    "cached-prompt-logprobs",
    "core/scheduler.py",
    "asking for a cached prompt's log-probabilities kills the engine",
)
def _hit_taken_regardless(vllm: Installation, file: str) -> bool:
    call = "self.block_manager.get_common_computed_block_ids(...)"
    return vllm.holds(file, call, "Scheduler.schedule") and b"prompt_logprobs" not in vllm.read(
        file
    )


@_trap("crossed-choices", "outputs.py", "the choices of a stream get each other's text")
def _numbered_by_rank(vllm: Installation, file: str) -> bool:
    within = "RequestOutput.from_seq_group"
    return vllm.holds(file, "if len(seqs) == 1: ...\nelse: ...", within) and vllm.holds(
        file, "cached_outputs[i]", within
    )


@_trap(
    "streamed-usage",
    "sequence.py",
    "streamed completion_tokens grows by the prompt's length with each chunk",
)
def _slice_of_minus_zero(vllm: Installation, file: str) -> bool:
    within = "Sequence.get_output_token_ids_to_return"
    return vllm.holds(file, "...[-num_new_tokens:]", within) and not vllm.holds(
        file, "num_new_tokens == 0", within
    )


@_trap(
    "json-schema-ignored",
    "entrypoints/openai/protocol.py",
    "response_format json_schema is silently ignored",
)
def _only_json_object_read(vllm: Installation, file: str) -> bool:
    within = "ChatCompletionRequest.to_sampling_params"
    return vllm.holds(file, "'json_object'", within) and not vllm.holds(
        file, "'json_schema'", within
    )


@_trap(
    "too-many-choices",
    "engine/llm_engine.py",
    "n above --max-num-seqs blocks every later request",
)
def _choices_unchecked(vllm: Installation, file: str) -> bool:
    within = "LLMEngine._create_sequence_group_with_sampling"
    return vllm.holds(file, "SequenceGroup(...)", within) and not vllm.holds(
        file, "(...).max_num_seqs", within
    )


@_trap(
    "dropped-request",
    "engine/async_llm_engine.py",
    "with --disable-frontend-multiprocessing or --api-key, a dropped request runs on",
)
def _cancelling_aborts_nothing(vllm: Installation, file: str) -> bool:
    handler = "try: ...\nexcept GeneratorExit: ..."
    return vllm.holds(file, handler, "AsyncStream.generator")


@_trap(
    "fatal-grammar",
    "engine/async_llm_engine.py",
    "with --disable-frontend-multiprocessing, a schema that can't be translated kills the engine",
)
def _grammar_built_in_engine_loop(vllm: Installation, file: str) -> bool:
    call = "build_guided_decoding_logits_processor_async(...)"
    return vllm.holds(file, call, "_AsyncLLMEngine.add_request_async")


@_trap(
    "unknown-token",
    "engine/llm_engine.py",
    "a prompt token outside the vocabulary kills the engine",
)
def _prompt_tokens_unchecked(vllm: Installation, file: str) -> bool:
    within = "LLMEngine._validate_model_inputs"
    return vllm.holds(file, "prompt_ids", within) and not vllm.holds(file, "max(...)", within)


@_trap(
    "block-copy",
    "_custom_ops.py",
    "n of 2, or swapping, calls functions that the kernel library lacks",
)
def _wrong_kernel_names(vllm: Installation, file: str) -> bool:
    return vllm.holds(file, "ixf_F.copy_blocks(...)") or vllm.holds(file, "ixf_F.swap_blocks(...)")


@_trap(
    "endless-swap",
    layout.BLOCK_MANAGER,
    "a request with n above 1 that nearly fills the cache can block the engine",
)
def _watermark_forgotten(vllm: Installation, file: str) -> bool:
    never = "self.block_allocator.get_num_total_blocks(device) < num_blocks_touched"
    return vllm.holds(file, never)


@_trap(
    "fatal-preemption",
    "core/scheduler.py",
    "when the KV cache runs out, a request with n above 1 can kill the engine",
)
def _preempts(vllm: Installation, file: str) -> bool:
    # It has several causes, and the mend does no harm where a kit has removed one of them.
    return vllm.holds(file, "self.user_specified_preemption_mode", "Scheduler._preempt")


@_trap(
    "unstable-seed",
    "model_executor/layers/sampler.py",
    "a seed gives another answer beside other seeded requests, or after a preemption",
)
def _draws_by_the_batch(vllm: Installation, file: str) -> bool:
    return vllm.holds(file, "(...).generator", "_multinomial")


@_trap(
    "silent-death",
    "entrypoints/launcher.py",
    "when the engine dies, streams are cut, and the server lingers or exits with status 0",
)
def _only_requests_notice(vllm: Installation, file: str) -> bool:
    return vllm.holds(file, "(...).should_exit") and vllm.holds(file, "def serve_http(): ...")


@_trap(
    "logged-api-key",
    abilities.SERVER_FLAGS,
    "the log shows the value of --api-key",
    in_any_release=True,
)
def _arguments_logged(vllm: Installation, file: str) -> bool:
    logs = layout.ARGUMENTS_LOG.find(vllm)
    is_redacted = logs and b"redact" in vllm.read(logs)
    return not is_redacted and abilities.has_flag(vllm, "--api-key")


@_trap(
    "host-ignored",
    "entrypoints/openai/api_server.py",
    "--host is ignored, and a quick restart finds the port in use",
)
def _binds_everywhere(vllm: Installation, file: str) -> bool:
    return bool(abilities.binds_everywhere(vllm))


@_trap(
    "v5-tokenizer",
    "transformers_utils/tokenizer.py",
    "tokenizers that transformers 5 saved don't load",
    in_any_release=True,
)
def _old_transformers(vllm: Installation, file: str) -> bool:
    if transformers := vllm.beside("transformers"):
        return not abilities.reads_v5_tokenizers(transformers)
    return not abilities.made_for_qwen3_5(vllm)


@_trap(
    "qwen3-5-config",
    abilities.CONFIG_LOADER,
    "Qwen3.5's config doesn't load, so the engine can't size its cache",
    in_any_release=True,
)
def _config_unknown(vllm: Installation, file: str) -> bool:
    if not vllm.beside("transformers") and abilities.made_for_qwen3_5(vllm):
        return False  # The newest take the configs from a transformers that they require.
    return not {"qwen3_5", "qwen3_5_moe"} <= set(abilities.qwen3_5_configs(vllm))


@_trap("fused-moe", "_custom_ops.py", "FusedMoE calls functions that ixformer is reported to lack")
def _moe_through_ixformer(vllm: Installation, file: str) -> bool:
    return vllm.holds(file, "ixf_F.vllm_moe_topk_softmax(...)")


@_trap(
    "large-heads",
    "attention/backends/xformers.py",
    "prefill attention is reported to fail above head size 128",
)
def _prefill_through_ixformer(vllm: Installation, file: str) -> bool:
    return vllm.holds(file, "from ixformer.contrib.xformers import ops as xops")


@_trap(
    "idle-broadcast",
    "distributed/parallel_state.py",
    "the tensor-parallel group's broadcast does nothing",
)
def _broadcast_unreachable(vllm: Installation, file: str) -> bool:
    within = "GroupCoordinator.broadcast"
    unreachable = "if self.world_size == 1:\n return input_\n torch.distributed.broadcast(...)"
    return vllm.holds(file, unreachable, within) or (
        vllm.holds(file, "return input_", within)
        and not vllm.holds(file, "(...).broadcast(...)", within)
    )
