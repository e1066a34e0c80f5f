"""How many slots of recurrent state there are, and what each is for."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, NamedTuple

from ..network.step import BLANK

if TYPE_CHECKING:
    from vllm.config import CacheConfig, ModelConfig, SchedulerConfig

_VARIABLE = "PATCHER_SAVED_STATES"
_SAVED = 32


class Layout(NamedTuple):
    """A *seat* is a running sequence's slots: one for its token, and one for each draft."""

    sequences: int
    width: int
    saved: int

    @classmethod
    def of(
        cls, model_config: ModelConfig, scheduler_config: SchedulerConfig, cache_config: CacheConfig
    ) -> Layout:
        saved = os.environ.get(_VARIABLE, "").strip() or str(_SAVED)
        if not saved.isdecimal():
            raise ValueError(f"{_VARIABLE} is {saved!r}, but must be a whole number.")
        speculation = getattr(model_config, "speculation", None)
        return cls(
            scheduler_config.max_num_seqs,
            1 + speculation.count if speculation else 1,
            int(saved) if cache_config.enable_prefix_caching else 0,
        )

    @property
    def seats(self) -> range:
        return range(BLANK + 1, BLANK + 1 + self.sequences * self.width, self.width)

    @property
    def store(self) -> range:
        return range(self.seats.stop, self.seats.stop + self.saved)

    @property
    def advice(self) -> str:
        return "Lower --max-num-seqs" + (f" or {_VARIABLE}." if self.saved else ".")
