"""How the ranks tell each other things."""

from __future__ import annotations

from typing import Any

import torch
from vllm.distributed import broadcast_tensor_dict, get_tp_group


def broadcast(value: Any) -> Any:
    """Rank 0's tensor or object, on every rank. The card's plain `broadcast` does nothing."""
    return broadcast_tensor_dict({"value": value}, src=0)["value"]


def from_every_rank(value: Any) -> list[Any]:
    """Each rank's object. It travels between the hosts' memories, so it needs no working card."""
    group = get_tp_group()
    values = [value] * group.world_size
    if group.world_size > 1:
        # gloo's own threads write the results, and may not write to inference tensors.
        with torch.inference_mode(False):
            torch.distributed.all_gather_object(values, value, group.cpu_group)
    return values
