"""How many of the good cards a server can use."""

from dataclasses import dataclass
from pathlib import Path

from patcher.errors import BadInput
from patcher.launch.model import Model
from patcher.launch.ourmodel import model_rules
from patcher.tree.modules import Unknowable

_USABLE = 0.9  # vLLM's default --gpu-memory-utilization.


@dataclass(frozen=True)
class Needs:
    sizes: tuple[int, ...] = (1, 2, 4, 8)  # Tensor parallel sizes. Qwen's heads divide by these.
    weights: int = 0  # In bytes. 0: not known.

    def ranks(self, cards: int) -> int:
        return max(size for size in self.sizes if size <= cards)

    def fit(self, memory: int) -> bool:
        return self.weights < _USABLE * memory


def needs_of(folder: Path) -> Needs:
    model = Model(folder)
    keys = (*model_rules.SHARDED_HEADS, *model_rules.SHARDED_WIDTHS)
    try:
        shards = [(key, model.size(key) or 0) for key in keys]
    except Unknowable as error:
        raise BadInput(f"--model {folder}: {error}", "Give the model's folder.") from None
    if not any(size for _, size in shards):
        raise BadInput(f"{model.config_file} has no head counts", "Give the model's folder.")
    sizes = (n for n in range(1, 17) if all(model_rules.can_shard(*it, n) for it in shards))
    return Needs(tuple(sizes), sum(path.stat().st_size for path in folder.glob("*.safetensors")))
