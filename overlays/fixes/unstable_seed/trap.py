from patcher.traps import Trap, has_code

TRAP = Trap(
    file="model_executor/layers/sampler.py",
    effect="a seed gives another answer beside other seeded requests, or after a preemption",
    detect=has_code("(...).generator", within="_multinomial"),
)
