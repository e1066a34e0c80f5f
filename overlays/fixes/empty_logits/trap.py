from patcher.traps import Installation, Trap, causes


def other_ranks_get_logits(vllm: Installation, file: str) -> bool:
    return vllm.holds(file, "torch.empty(...)", "LogitsProcessor.forward") and not any(
        vllm.holds(file, f"sampling_metadata.seq_groups {test} None") for test in ("is", "is not")
    )


TRAP = Trap(
    file="model_executor/layers/logits_processor.py",
    effect="above tensor parallel 1, a prompt longer than one chunk hangs the server",
    detect=other_ranks_get_logits,
    cause=causes.both(causes.tensor_parallel, causes.chunked_prefill),
    certain=True,
    workaround="pass --enable-chunked-prefill=False",
    avoided_by_our_model=True,
)
