"""Times on the BI-V100 that `patcher doctor` doesn't measure, and the two that were fitted.

wudixzy/competition, dylanyunlon/project_6 and MuWinds/coffin published the measurements.
"""

from typing import NamedTuple

# Fitted, as docs/estimates.md tells. They apply to every tree alike.
SERVED_LAUNCH_US = 3.5  # What a launch takes in a server of four ranks, beyond a tight loop's.
SCATTER_ADD_US = 115.0  # The least that index_add_ takes: what a loop over experts leaves over.

ENGINE_STEP_US = 1000.0  # A guess: scheduling a step, and handing on its tokens.

MATMUL_US = 15.0  # The least that one of torch's matmuls takes.
VENDOR_LINEAR_US = 13.0  # And ixformer's.
PAGED_ATTENTION_US = 26.0  # For an empty context.
TOPK_US = 36.0  # Top 8 of [1, 256].
ROW_GB_S = 8.0  # One long row of a softmax or a reduction, which one multiprocessor works through.
MULTIPROCESSORS = 16


class Kernel(NamedTuple):
    us: float
    gb_s: float | None = None  # Of its results, if they grow with the context.


# Compiled kernels, at one rank's shapes of Qwen3.6-35B-A3B. Where only a chain with torch's
# operations was timed, the kernel is given the time of the smallest that were timed alone.
COMPILED = {
    "corex_moe_direct_routed.w13": Kernel(20.4),
    "corex_moe_direct_routed.w2_reduce": Kernel(16.5),
    "corex_moe_weight_gather.gather": Kernel(63.5),
    "corex_moe_exact_reduce.serial_float": Kernel(7.3),
    "corex_gdn_packed_decode.packed_decode": Kernel(36.7),
    "corex_gdn_causal_conv.causal_conv_update": Kernel(7.1),
    "corex_gdn_beta_decay.beta_decay": Kernel(7.1),
    "corex_gdn_qk_map.qk_map": Kernel(7.1),
    "corex_gdn_gated_norm.apply_inverse": Kernel(7.1),
    "corex_attn_head_rms_norm.prepare": Kernel(7.1),
    "corex_attn_head_rms_norm.apply_inverse": Kernel(7.1),
    "corex_paged_kv_gather.gather": Kernel(7.1, gb_s=62.0),
}
