from patcher.traps import Trap

EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")


TRAP = Trap(
    file="_custom_ops.py",
    effect="FusedMoE calls functions that ixformer is reported to lack",
    detect=lambda vllm, file: vllm.holds(file, "ixf_F.vllm_moe_topk_softmax(...)"),
    cause=lambda launch: "--model" if launch.model_size(*EXPERT_COUNTS) else None,
    workaround="use a model class that brings its own kernels",
    avoided_by_our_model=True,
)
