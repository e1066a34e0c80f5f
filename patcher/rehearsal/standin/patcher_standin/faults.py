"""What is reported broken in the card's torch fails here too, on any device."""

from __future__ import annotations

import os
from typing import Any


def break_what_the_card_lacks(torch: Any) -> None:
    if "expandable_segments:true" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "").lower():
        raise RuntimeError("the card's allocator is reported to assert under expandable_segments")

    def unloadable(*args: Any, **options: Any) -> None:
        raise RuntimeError("the card's torch is reported to lack the library for triangular solves")

    torch.linalg.solve_triangular = torch.triangular_solve = unloadable
    load_library = torch.ops.load_library

    def load_unless_a_kernel(path: str) -> None:
        """Refuse a kernel by name. The loader's error would name a library that it links to."""
        if os.fspath(path).startswith(os.environ["PATCHER_STAGE"]):
            raise OSError(f"{os.path.basename(path)} is compiled for the card")
        load_library(path)

    torch.ops.load_library = load_unless_a_kernel
