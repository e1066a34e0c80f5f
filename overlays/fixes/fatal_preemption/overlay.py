from patcher.api import Overlay, decorate

OURS = "vllm._overlays.fatal_preemption"
HOOKS = [
    *decorate(f"{OURS}.guarding_swaps", to="Scheduler.__init__"),
    *decorate(f"{OURS}.releasing_ended_requests", to="Scheduler._schedule"),
    *decorate(f"{OURS}.noting_copies", to="Scheduler._append_slots"),
    *decorate(f"{OURS}.choosing_a_safe_mode", to="Scheduler._preempt"),
    *decorate(f"{OURS}.scoring_prompts_once", to="Scheduler._preempt_by_recompute"),
    *decorate(f"{OURS}.marking_swapped_in", to="Scheduler._swap_in"),
    *decorate(f"{OURS}.forgetting_last_access", to="Scheduler._swap_out"),
]

OVERLAY = Overlay(
    summary="Preempt requests without spoiling their answers or the engine",
    requires=["request-failures"],
    edits={"core/scheduler.py": HOOKS},
)
