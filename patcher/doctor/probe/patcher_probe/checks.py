"""Run each operation on the card, and compare its result with the CPU's."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import card
from .inputs import Inputs, Operation
from .journal import Step, Wrong
from .kernels import KERNELS
from .operations import OPERATIONS, SMALL_MATMUL

# Of an element's size plus the tensor's typical size. fp16 itself rounds by up to 0.0005.
_TOLERANCES = {torch.float16: 1e-2, torch.float32: 1e-4}
_LABELS = {torch.float16: "fp16", torch.float32: "fp32", torch.int64: "int64", torch.bool: "bool"}


def steps(folder: Path) -> list[Step]:
    torch.set_num_threads(1)  # Every card's process is doing the same just now.
    first, *rest = (
        _step(operation, dtype)
        for operation in (SMALL_MATMUL, *OPERATIONS, *KERNELS)
        for dtype in operation.dtypes
    )
    first = first._replace(name=SMALL_MATMUL.name, vital=True)
    return [Step("opening", card.open_card, vital=True), first, *rest]


def _step(operation: Operation, dtype: torch.dtype) -> Step:
    """The CPU's part is done at once, so that the step's time limit is the card's alone."""
    expected = _tensors((operation.plain or operation.run)(Inputs("cpu", dtype, widened=True)))

    def check() -> None:
        found = _tensors(operation.run(Inputs(card.DEVICE, dtype)))
        for ours, cpus in zip(found, expected):
            compare(ours.cpu(), cpus, _TOLERANCES.get(dtype, 0))

    return Step(f"{operation.name} ({_LABELS[dtype]})", check, operation.optional)


def _tensors(result: Any) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)


def compare(found: Tensor, expected: Tensor, tolerance: float) -> None:
    if found.shape != expected.shape:
        raise Wrong(f"its shape is {list(found.shape)}, and the CPU's {list(expected.shape)}")
    if expected.is_floating_point():
        subnormal = torch.finfo(found.dtype).tiny  # A card may give 0 for these.
        found, expected = found.float(), expected.float()
        typical = expected.nan_to_num(0, 0, 0).square().mean().sqrt().item()
        differs = ~torch.isclose(found, expected, tolerance, max(tolerance * typical, subnormal))
    else:
        differs = found != expected
    if differs.any():
        ours, cpus = found[differs][0].item(), expected[differs][0].item()
        count = f"{int(differs.sum()):,} of {differs.numel():,} values"
        raise Wrong(f"{count} off, such as {ours:.6g} for {cpus:.6g}")
