from patcher.traps import Trap, has_code

EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")

TRAP = Trap(
    file="_custom_ops.py",
    effect="FusedMoE calls functions that ixformer is reported to lack",
    detect=has_code("ixf_F.vllm_moe_topk_softmax(...)"),
    cause=lambda launch: "--model" if launch.model_size(*EXPERT_COUNTS) else None,
    workaround="use a model class that brings its own kernels",
    avoided_by_our_model=True,
)
