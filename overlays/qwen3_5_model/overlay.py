from functools import partial

from patcher.api import (
    AddDecorator,
    AddImport,
    Edits,
    Insert,
    Installation,
    Overlay,
    Replace,
    Skipped,
    Unfit,
    abilities,
)

OURS = "vllm._overlays.qwen3_5_model"
CREATE_OUTPUTS = "SequenceGroupOutputProcessor.create_output_processor"


HOOKS: Edits = {
    abilities.MODEL_REGISTRY: [
        AddImport(f"from {OURS} import register_qwen3_5"),
        Insert("register_qwen3_5(ModelRegistry)", after="ModelRegistry = ..."),
    ],
    "engine/arg_utils.py": [
        AddImport(f"from {OURS} import settled_for_qwen3_5"),
        AddDecorator("settled_for_qwen3_5", to="EngineArgs.create_engine_config"),
    ],
    "executor/gpu_executor.py": [
        AddImport(f"from {OURS} import or_qwen3_5_worker"),
        AddDecorator("or_qwen3_5_worker", to="GPUExecutor._get_worker_module_and_class"),
    ],
    "engine/llm_engine.py": [
        AddImport(f"from {OURS} import outputs_for"),
        AddImport(f"from {OURS} import scheduler_for"),
        Replace("Scheduler", "scheduler_for(self, Scheduler)", within="LLMEngine.__init__"),
        Replace(
            CREATE_OUTPUTS, f"outputs_for(self, {CREATE_OUTPUTS})", within="LLMEngine.__init__"
        ),
    ],
    "entrypoints/openai/api_server.py": [
        AddImport(f"from {OURS}.failures import raise_failures"),
        Insert(
            "raise_failures(engine_client)",
            before="state.engine_client = engine_client",
            within="init_app_state",
        ),
    ],
    "entrypoints/openai/serving_engine.py": [
        AddImport(f"from {OURS}.failures import blame_the_server"),
        AddDecorator("blame_the_server", to="OpenAIServing.create_error_response"),
    ],
}

WHY_NOT = "our model is built on the engine of vLLM 0.6.3, and this tree has another"


def vendors_model(vllm: Installation) -> str:
    return "the tree has a Qwen3.5 model of its own" if abilities.has_vendors_model(vllm) else ""


def hooks(refusal: type[Exception], vllm: Installation) -> Edits:
    if not abilities.takes_our_model(vllm):
        raise refusal(WHY_NOT)
    return HOOKS


OVERLAY = Overlay(
    summary="Serve Qwen3.5 and 3.6 with our own model",
    builds_on=["qwen3-5-config", "poisoned-prefix-cache"],
    yields_to=vendors_model,
    edits=partial(hooks, Skipped),
    on_request=partial(hooks, Unfit),
)
