from patcher.api import Overlay, decorate

OURS = "vllm._overlays.cached_prompt_logprobs"

OVERLAY = Overlay(
    summary="Compute the whole prompt when its log-probabilities are wanted",
    edits={
        "core/scheduler.py": [
            *decorate(f"{OURS}.hiding_hits", to="Scheduler.__init__"),
            *decorate(f"{OURS}.marking_scored_prompts", to="Scheduler.add_seq_group"),
        ]
    },
)
