from patcher.traps import Launch, Trap, has_code


def large_heads(launch: Launch) -> str | None:
    size = launch.model_size
    width = size("head_dim") or (size("hidden_size") or 0) // (size("num_attention_heads") or 1)
    return "--model" if width > 128 else None


TRAP = Trap(
    file="attention/backends/xformers.py",
    effect="prefill attention is reported to fail above head size 128",
    detect=has_code("from ixformer.contrib.xformers import ops as xops"),
    cause=large_heads,
    workaround="use a model class that brings its own kernels",
    avoided_by_our_model=True,
)
