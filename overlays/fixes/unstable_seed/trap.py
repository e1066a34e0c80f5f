from patcher.traps import Trap

TRAP = Trap(
    file="model_executor/layers/sampler.py",
    effect="a seed gives another answer beside other seeded requests, or after a preemption",
    detect=lambda vllm, file: vllm.holds(file, "(...).generator", "_multinomial"),
)
