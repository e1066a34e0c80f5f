"""What a tree's state means for its user: whether it needs a patch, and can serve Qwen3.5."""

import re
from collections.abc import Iterable

from patcher.patching.detect import System
from patcher.patching.receipt import OverlayRecord, Receipt
from patcher.tree import abilities
from patcher.tree.abilities import OUR_MODEL, QWEN3_5_ARCHITECTURES
from patcher.tree.installation import Installation

NEEDS_NOTHING = "This tree needs nothing: it has all that the overlays would add"


def all_needless(records: Iterable[OverlayRecord]) -> bool:
    return {record.state for record in records} == {"needless"}


def needs_nothing(receipt: Receipt) -> bool:
    records = (record for found in receipt.installations for record in found.overlays)
    return not receipt.files and all_needless(records)


def unservable(system: System) -> list[str]:
    """The Qwen3.5 architectures that some vLLM here has no model for, even from a plugin."""
    served = [
        {*abilities.qwen3_5_architectures(vllm), *_from_plugins(system, vllm)}
        for vllm in system.installed("vllm")
    ]
    return [name for name in QWEN3_5_ARCHITECTURES if any(name not in s for s in served)]


def why_unservable(system: System) -> str:
    """A paragraph for the report, or nothing where every architecture has a model."""
    lacking, vllms = unservable(system), system.installed("vllm")
    if not lacking:
        return ""
    which = "Qwen3.5" if len(lacking) == len(QWEN3_5_ARCHITECTURES) else " and ".join(lacking)
    if all(map(abilities.made_for_qwen3_5, vllms)):
        return f"It has a Qwen3.5 model, but none for checkpoints that name {which}."
    if not all(map(abilities.takes_our_model, vllms)):
        return (
            f"{which} can't be served: this vLLM has no such model, and ours is built on the "
            "engine of 0.6.3. It takes vLLM 0.17 or later, or a model from the vendor."
        )
    target = system.require_target()
    if OUR_MODEL not in target.overlays:
        return (
            f"{which} can't be served: this vLLM has no such model, and ours has not been shown "
            f"to work on the target {target.name}. `--with {OUR_MODEL}` tries it all the same."
        )
    return (
        f"{which} can't be served yet: this tree has no such model. "
        f"`patcher apply --with {OUR_MODEL}` supplies one."
    )


def _from_plugins(system: System, vllm: Installation) -> list[str]:
    packages = filter(None, (vllm.beside(plugin.package) for plugin in system.plugins))
    return [
        name.decode()
        for package in packages
        for file in ("__init__.py", "models/__init__.py", "model_executor/models/__init__.py")
        for name in re.findall(rb"(?m)^[^#\n]*register_model\(\s*['\"](\w+)", package.read(file))
    ]
