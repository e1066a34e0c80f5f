from patcher.api import AddDecorator, AddImport, Edit, Overlay

OURS = "vllm._overlays.fatal_preemption"
DECORATORS = {
    "__init__": "guarding_swaps",
    "_schedule": "releasing_ended_requests",
    "_append_slots": "noting_copies",
    "_preempt": "choosing_a_safe_mode",
    "_preempt_by_recompute": "scoring_prompts_once",
    "_swap_in": "marking_swapped_in",
    "_swap_out": "forgetting_last_access",
}
HOOKS: list[Edit] = [
    *(AddImport(f"from {OURS} import {name}") for name in DECORATORS.values()),
    *(AddDecorator(name, to=f"Scheduler.{method}") for method, name in DECORATORS.items()),
]

OVERLAY = Overlay(
    summary="Preempt requests without spoiling their answers or the engine",
    requires=["request-failures"],
    edits={"core/scheduler.py": HOOKS},
)
