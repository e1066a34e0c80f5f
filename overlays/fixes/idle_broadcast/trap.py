from patcher.traps import Installation, Trap, causes


def broadcast_unreachable(vllm: Installation, file: str) -> bool:
    within = "GroupCoordinator.broadcast"
    unreachable = "if self.world_size == 1:\n return input_\n torch.distributed.broadcast(...)"
    return vllm.holds(file, unreachable, within) or (
        vllm.holds(file, "return input_", within)
        and not vllm.holds(file, "(...).broadcast(...)", within)
    )


TRAP = Trap(
    file="distributed/parallel_state.py",
    effect="the tensor-parallel group's broadcast does nothing",
    detect=broadcast_unreachable,
    cause=causes.both(causes.tensor_parallel, causes.qwen3_5),
    workaround="use a model class that calls broadcast_tensor_dict",
    avoided_by_our_model=True,
)
