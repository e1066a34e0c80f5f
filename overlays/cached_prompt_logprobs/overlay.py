from patcher.api import Insert, Overlay

OVERLAY = Overlay(
    summary="Compute the whole prompt when its log-probabilities are wanted",
    mends=["cached-prompt-logprobs"],
    edits={
        "core/scheduler.py": [
            Insert(
                'if getattr(seq_group.sampling_params, "prompt_logprobs", None) is not None:\n'
                "    common_computed_block_nums = []",
                after="self.block_manager.get_common_computed_block_ids(...)",
                within="Scheduler.schedule",
            )
        ]
    },
)
