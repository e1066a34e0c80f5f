"""What the machine has, as far as that shows without computing on a card."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import torch

from .journal import Step


def steps(folder: Path) -> list[Step]:
    return [Step("survey", _survey, vital=True)]


def _survey() -> dict[str, Any]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return {
        "torch": torch.__version__,
        "stand_ins": "patcher_standin" in sys.modules,
        "visible": visible,
        # Even counting may hang on a bad card, so a user can get round it by naming the cards.
        "count": torch.cuda.device_count() if visible is None else None,
        "shared_memory": shutil.disk_usage("/dev/shm").free if os.path.isdir("/dev/shm") else 0,
    }
