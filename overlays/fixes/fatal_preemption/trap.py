from patcher.traps import Trap, causes, has_code

TRAP = Trap(
    file="core/scheduler.py",
    effect="when the KV cache runs out, a request with n above 1 can kill the engine",
    # The fault has several causes, and the mend does no harm where a kit has removed one.
    detect=has_code("self.user_specified_preemption_mode", within="Scheduler._preempt"),
    cause=causes.several_sequences,
    workaround="keep n at 1 in requests",
)
