from patcher.traps import Installation, Trap, causes


def preempts(vllm: Installation, file: str) -> bool:
    # The fault has several causes, and the mend does no harm where a kit has removed one.
    return vllm.holds(file, "self.user_specified_preemption_mode", "Scheduler._preempt")


TRAP = Trap(
    file="core/scheduler.py",
    effect="when the KV cache runs out, a request with n above 1 can kill the engine",
    detect=preempts,
    cause=causes.several_sequences,
    workaround="keep n at 1 in requests",
)
