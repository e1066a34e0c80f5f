"""One rank of a group. It goes through the tree's own vllm.distributed, as a server's rank does."""

from __future__ import annotations

import atexit
from functools import partial
from pathlib import Path
from typing import Callable

import torch
from torch import Tensor
from vllm import distributed

from . import card
from .card import seconds
from .checks import compare
from .journal import Step, Wrong
from .timings import GIGA, MICRO

HIDDEN, VOCABULARY_SHARD = 2048, 62080


def steps(folder: Path, rank: int, ranks: int, ipc: bool, timed: bool) -> list[Step]:
    prefill = 8192 // card.SHRINK * HIDDEN
    checks: dict[str, Callable[[], object]] = {
        "joining": partial(_join, folder, rank, ranks),
        "all-reduce of a token": partial(_check_all_reduce, HIDDEN, torch.float16, times=20),
        "all-reduce of a batch": partial(_check_all_reduce, 32 * HIDDEN, torch.float16, times=5),
        "all-reduce of a chunk": partial(_check_all_reduce, prefill, torch.float16),
        "all-reduce in fp32": _check_token_ids,
        "gather": _check_gather,
        "broadcast": _check_broadcast,
    }
    prices: dict[str, Callable[[], object]] = {
        "all_reduce_us": lambda: _all_reduce_seconds(HIDDEN, 200) / MICRO,
        "all_reduce_gb_s": lambda: 2 * prefill / _all_reduce_seconds(prefill, 4) / GIGA,
        "gather_us": _gather_us,
        "broadcast_object_us": _broadcast_object_us,
    }
    if ipc:
        prices = {"all_reduce_ipc_us": prices["all_reduce_us"], "all_reduce_ipc_gb_s": _ipc_gb_s}
    # All are vital: a rank that went on after a failure would be out of step with the others.
    return [Step(name, check, vital=True) for name, check in checks.items()] + [
        Step(name, price, optional=True, vital=True) for name, price in prices.items() if timed
    ]


def _join(folder: Path, rank: int, ranks: int) -> None:
    card.open_card(rank)
    distributed.set_custom_all_reduce(False)  # The vendor's engine always switches it off.
    # torch's TCP store would listen on every interface.
    distributed.init_distributed_environment(ranks, rank, f"file://{folder}/store", rank)
    distributed.ensure_model_parallel_initialized(ranks, 1)
    atexit.register(_leave)


def _leave() -> None:
    distributed.get_tp_group().barrier()
    distributed.destroy_model_parallel()
    distributed.destroy_distributed_environment()


def _share(rank: int, size: int, turn: int = 0) -> Tensor:
    """Whole numbers, so small that fp16 adds them exactly in any order."""
    return (torch.arange(size) * (rank + 1) + turn).remainder(61).float()


def _check_all_reduce(size: int, dtype: torch.dtype, times: int = 1) -> None:
    """The sums are issued without a pause, as a model's are, so that a race can show."""
    group = distributed.get_tp_group()
    own = [_share(group.rank, size, turn).to(dtype).to(card.DEVICE) for turn in range(times)]
    for turn, total in enumerate([group.all_reduce(share) for share in own]):
        compare(total.cpu(), sum(_share(rank, size, turn) for rank in group.ranks), 0)


def _check_token_ids() -> None:
    """Each rank's best token travels as a sum in fp32, which must keep all its digits."""
    group = distributed.get_tp_group()
    ids = 4 * VOCABULARY_SHARD - 1 - torch.arange(group.world_size).float()
    own = ids * (torch.arange(group.world_size) == group.rank)
    compare(group.all_reduce(own.to(card.DEVICE)).cpu(), ids, 0)


def _check_gather() -> None:
    group = distributed.get_tp_group()
    shares = [_share(rank, VOCABULARY_SHARD)[None] for rank in group.ranks]
    whole = group.gather(shares[group.rank].half().to(card.DEVICE))
    if group.rank == 0:
        compare(whole.cpu(), torch.cat(shares, -1), 0)


def _check_broadcast() -> None:
    group = distributed.get_tp_group()
    own = {"tensor": _share(group.rank, HIDDEN).to(card.DEVICE), "sender": group.rank}
    received = group.broadcast_tensor_dict(own if group.rank == 0 else None)
    compare(received["tensor"].cpu(), _share(0, HIDDEN), 0)
    if received["sender"] != 0:
        raise Wrong(f"rank 0 sent 0, and {received['sender']!r} came")
    senders = [None] * group.world_size
    torch.distributed.all_gather_object(senders, group.rank, group.cpu_group)
    if senders != group.ranks:
        raise Wrong(f"the ranks sent their numbers, and {senders} came")


def _calls(on_a_card: int) -> int:
    return max(on_a_card // card.SHRINK, 2)


def _all_reduce_seconds(size: int, calls: int) -> float:
    zeros = torch.zeros(size, dtype=torch.float16, device=card.DEVICE)
    return seconds(partial(distributed.get_tp_group().all_reduce, zeros), _calls(calls))


def _ipc_gb_s() -> float | None:
    extra = _all_reduce_seconds(65536, 200) - _all_reduce_seconds(HIDDEN, 200)
    return 2 * 65536 / extra / GIGA if extra > 0 else None


def _gather_us() -> float:
    logits = torch.zeros(1, VOCABULARY_SHARD, dtype=torch.float16, device=card.DEVICE)
    return seconds(partial(distributed.get_tp_group().gather, logits), _calls(20)) / MICRO


def _broadcast_object_us() -> float:
    send = partial(distributed.get_tp_group().broadcast_tensor_dict, {"value": list(range(64))})
    return seconds(send, _calls(200)) / MICRO
