from patcher.api import AddDecorator, AddImport, Overlay

OURS = "vllm._overlays.cached_prompt_logprobs"

OVERLAY = Overlay(
    summary="Compute the whole prompt when its log-probabilities are wanted",
    edits={
        "core/scheduler.py": [
            AddImport(f"from {OURS} import hiding_hits"),
            AddImport(f"from {OURS} import marking_scored_prompts"),
            AddDecorator("hiding_hits", to="Scheduler.__init__"),
            AddDecorator("marking_scored_prompts", to="Scheduler.add_seq_group"),
        ]
    },
)
