"""What our Qwen3.5 model refuses at start-up. Each rule applies only where it is in charge.

The model's own rules, in its payload's settings.py, read vLLM's config objects, which only a
running engine has. A test holds the two to the same verdicts.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from patcher.launch.context import LaunchContext
from patcher.launch.findings import Fault, Irrelevant, LaunchCheck, quoted

_OURS = "for patcher's Qwen3.5 model"
_UNQUANTISED = "Use the fp16 or bf16 checkpoint."
_AS_PUBLISHED = "It serves the architecture as Qwen published it. Use such a checkpoint."
_LAYERS = ("full_attention", "linear_attention")
_WIDTHS = ("intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size")


class _Limit(NamedTuple):
    expected: str
    allows: Callable[[Any], bool] = lambda value: not value
    hint: str = "Leave the flag out."


_FLAGS = {
    "--quantization": _Limit("no quantisation", hint=_UNQUANTISED),
    "--enable-lora": _Limit("no LoRA", hint="Merge the adapter into the checkpoint."),
    "--enable-prompt-adapter": _Limit("no prompt adapter"),
    "--pipeline-parallel-size": _Limit("1", lambda size: size <= 1, "Use -tp."),
    "--num-scheduler-steps": _Limit("1", lambda steps: steps <= 1),
    "--speculative-model": _Limit("no draft model", hint="Use --speculative-config."),
    "--scheduling-policy": _Limit("fcfs", lambda policy: policy == "fcfs"),
    "--kv-cache-dtype": _Limit("auto", lambda dtype: dtype == "auto"),
    "--cpu-offload-gb": _Limit("0"),
    "--load-format": _Limit("auto or safetensors", lambda it: it in ("auto", "safetensors")),
}
_SETTINGS = {
    "quantization_config": _Limit("no quantisation", hint=_UNQUANTISED),
    "attention_bias": _Limit("false", hint=_AS_PUBLISHED),
    "hidden_act": _Limit("silu", lambda name: name == "silu", _AS_PUBLISHED),
    "layer_types": _Limit(
        "full_attention, with or without linear_attention",
        lambda it: isinstance(it, list) and _LAYERS[0] in it and all(k in _LAYERS for k in it),
        _AS_PUBLISHED,
    ),
}


def check_our_flags(context: LaunchContext, check: LaunchCheck) -> None:
    if not context.has_our_model:
        return
    options = context.options
    for flag in filter(options.given.__contains__, _FLAGS):
        with check.rule(context.source, flag):
            limit, value = _FLAGS[flag], options[flag]
            if not limit.allows(value) and context.runs_our_model:
                found = "the flag" if value is True else quoted(value)
                raise Fault(context.source, flag, f"{limit.expected}, {_OURS}", found, limit.hint)
    for subject, rule in (("the block manager", _block_manager), ("Ray's workers", _spmd)):
        with check.rule(context.source, subject):
            rule(context)


def check_our_config(context: LaunchContext, check: LaunchCheck) -> None:
    if not context.runs_our_model:
        return
    model, file = context.model, context.model.config_file
    for key, limit in _SETTINGS.items():
        with check.rule(file, key):
            if (value := model.setting(key)) is None:
                raise Irrelevant
            if not limit.allows(value):
                raise Fault(file, key, f"{limit.expected}, {_OURS}", quoted(value), limit.hint)
    for key in _WIDTHS:
        with check.rule(file, key):
            if not (width := model.size(key)):
                raise Irrelevant
            if width % (ranks := context.tensor_parallel):
                expected = f"a divisor of {key}, {width}"
                raise Fault(file, "--tensor-parallel-size", expected, str(ranks), "Change -tp.")


def _block_manager(context: LaunchContext) -> None:
    flag = "--use-v2-block-manager"
    if context.options[flag] is not False or not context.runs_our_model:
        raise Irrelevant
    raise Fault(context.source, flag, f"it on, {_OURS}", "it off", "Pass the flag.")


def _spmd(context: LaunchContext) -> None:
    name = "VLLM_USE_RAY_SPMD_WORKER"
    is_on = context.launch.environment.get(name) == "1"
    is_on = is_on and context.options["--distributed-executor-backend"] == "ray"
    if not (is_on and context.runs_our_model):
        raise Irrelevant
    raise Fault(context.source, name, f"it unset, {_OURS}", "1", "Unset it.")
