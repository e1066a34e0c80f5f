from patcher.syntax.names import bound_by
from patcher.syntax.outline import statements
from patcher.syntax.patterns import Pattern
from patcher.traps import Installation, Trap, causes


def kernel_never_imported(vllm: Installation, file: str) -> bool:
    kernel, module = "context_attention_fwd", vllm.syntax(file)
    unreached = {
        line
        for branch in Pattern("if HAS_TRITON: ...").find(module)
        for line in statements(branch.node)
    }
    return (
        vllm.holds(file, f"{kernel}(...)", "PagedAttention.forward_prefix")
        and vllm.holds("triton_utils/importing.py", "HAS_TRITON = False")
        and all(line in unreached for line in statements(module) if kernel in bound_by(line))
    )


TRAP = Trap(
    file="attention/ops/paged_attn.py",
    effect="chunked prefill or a prefix hit raises NameError",
    detect=kernel_never_imported,
    cause=causes.either(causes.chunked_prefill, causes.prefix_caching),
    certain=True,
    workaround="pass --enable-chunked-prefill=False and leave out --enable-prefix-caching",
    avoided_by_our_model=True,
)
