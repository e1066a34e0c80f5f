"""What operations cost on a card. `patcher doctor` measures these, and the cost model reads them.

The defaults are what wudixzy/competition, dylanyunlon/project_6 and MuWinds/coffin published for
the BI-V100, except for `GUESSES`. We measured none of them.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec

from patcher.errors import BadInput
from patcher.textfiles import read_text

FORMAT = 1
Price = Annotated[float, msgspec.Meta(ge=1e-6, le=1e9)]


class Prices(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A name ends in its unit: microseconds, 10^9 bytes a second, or 10^12 FLOPs a second.

    Each comment gives the operation that measures the price, in fp16 unless it says otherwise.
    """

    # The host. Each is the mean of a long run of calls.
    launch_us: Price = 6.0  # add_ on [1024].
    view_us: Price = 1.5  # view of [1024] as [8, 128], which launches nothing.
    vendor_launch_us: Price = 10.0  # ixformer's silu_and_mul on [8, 256].
    synchronise_us: Price = 30.0  # item() of one number, on an idle card.

    # Memory. Bytes read and written both count.
    copy_gb_s: Price = 580.0  # copy_ of 256 MiB.
    elementwise_gb_s: Price = 400.0  # add of two [4096, 1024], fp32.
    broadcast_gb_s: Price = 155.0  # amax, broadcast sub_, exp_, sum on [49152, 512], fp32: 6 passes
    softmax_gb_s: Price = 155.0  # softmax over the rows of [2048, 8192]: 2 passes.
    # Only the result's bytes count.
    index_gb_s: Price = 64.0  # w[ids], for 8 of [256, 256, 2048].
    index_select_gb_s: Price = 47.0  # index_select of the same.
    host_copy_gb_s: Price = 4.6  # 64 MiB of pageable memory to the card.

    # Large matmuls.
    matmul_tflops: Price = 45.0  # [2048, 2560] x [2560, 18432].
    matmul_transposed_tflops: Price = 26.5  # [2048, 5120] x [11008, 5120]T.
    matmul_fp32_tflops: Price = 12.6  # The same in fp32.
    matmul_odd_tflops: Price = 2.5  # [2047, 2560] x [2560, 18432].
    matmul_batched_tflops: Price = 26.5  # bmm of [256, 256, 2048] x [256, 2048, 256].

    # Matmuls of few rows. Only the weight's bytes count.
    one_row_gb_s: Price = 92.0  # torch's linear, [1, 2048] x [37984, 2048]T.
    one_row_input_us: Price = 0.055  # The same on [256, 2048]T, for each of the 2,048 inputs.
    few_rows_gb_s: Price = 200.0  # torch's linear, [8, 2048] x [65792, 2048]T.
    few_rows_input_us: Price = 0.03  # mm of [8, 32768] x [32768, 256], for each of 32,768 inputs.
    vendor_linear_gb_s: Price = 480.0  # ixformer's linear, [1, 2048] x [3072, 2048]T.

    # The vendor's attention, for 4 heads on 1 KV head of 256.
    paged_attention_token_us: Price = 0.03  # One query on 8,192 tokens, for each token.
    flash_attention_tflops: Price = 8.0  # Causal, 4,096 tokens. Masked scores count no FLOPs.

    # Collectives among 4 ranks. Only the tensor's bytes count, once.
    all_reduce_us: Price = 227.0  # [2048], without ENABLE_CUSTOM_IPC.
    all_reduce_gb_s: Price = 3.9  # [8192, 2048].
    all_reduce_ipc_us: Price = 21.0  # [2048], with ENABLE_CUSTOM_IPC=1.
    all_reduce_ipc_gb_s: Price = 2.2  # [65536] with it, after taking off all_reduce_ipc_us.
    gather_us: Price = 8500.0  # torch.distributed.gather of [1, 62080] a rank.
    broadcast_object_us: Price = 300.0  # vLLM's broadcast_tensor_dict of a small object.


# Nobody has published these. The defaults are inferred from the nearest operation that was timed.
GUESSES = frozenset(
    {
        "view_us",
        "synchronise_us",
        "softmax_gb_s",
        "matmul_batched_tflops",
        "few_rows_gb_s",
        "few_rows_input_us",
        "flash_attention_tflops",
        "broadcast_object_us",
    }
)


class _File(msgspec.Struct):
    format: int
    prices: dict[str, object]
    origin: str = ""


def read_prices(path: Path) -> Mapping[str, float]:
    """The prices that a file holds, by name. `Prices(**those)` fills in the rest."""
    file, prices = _read(path)
    return {name: getattr(prices, name) for name in file.prices}


def read_origin(path: Path) -> str:
    """Where the file says that its prices were measured."""
    return _read(path)[0].origin


def _read(path: Path) -> tuple[_File, Prices]:
    hint = "Give the file that `patcher doctor` writes."
    try:
        file = msgspec.json.decode(read_text(path), type=_File)
        if file.format != FORMAT:
            raise BadInput(f"{path}: expected format {FORMAT}, found {file.format}", hint)
        return file, msgspec.convert(file.prices, Prices)
    except msgspec.DecodeError as error:
        raise BadInput(f"{path}: not a file of prices: {error}", hint) from None
