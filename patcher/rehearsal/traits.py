"""What a tree needs of a rehearsal, read from its source as it was before patcher."""

import ast
from dataclasses import dataclass
from pathlib import Path

from patcher.patching.history import History
from patcher.patching.init import init
from patcher.syntax.outline import definitions
from patcher.tree import abilities, layout
from patcher.tree.installation import Installation

IN_PROCESS = "--disable-frontend-multiprocessing"
_CLIENT = "engine/multiprocessing/client.py"
_HANDLERS = ("serving_chat", "serving_completion", "serving_engine")


@dataclass(frozen=True)
class Traits:
    architectures: tuple[str, ...]  # The tree's own Qwen3.5 architectures, MoE first.
    unserved_calls: tuple[str, ...]  # The engine's methods that work only in the server's process.

    @property
    def why_in_process(self) -> str:
        calls = ", ".join(self.unserved_calls)
        return f"The tree's handlers call the engine's {calls}, so it gets {IN_PROCESS}"


def traits_of(root: Path) -> Traits:
    """Read the vendor's originals: a need that only our overlays bring is our fault."""
    with init(root, writing=False) as run:
        vllm = History(run.root).vendor_system().installed("vllm")[0]
        if not layout.has_v063_engine(vllm):
            return Traits((), ())
        return Traits(_own_architectures(vllm), _unserved_calls(vllm))


def _own_architectures(vllm: Installation) -> tuple[str, ...]:
    """The tree's Qwen3.5 models, except those that load no weights, such as a placeholder."""
    registered = abilities.registered_models(vllm)
    names = [
        name
        for name in abilities.QWEN3_5_ARCHITECTURES
        if name in registered
        and registered[name].exists(vllm)
        and b"load_weights" in vllm.read(vllm.file_of(registered[name].full_module) or "")
    ]
    return tuple(sorted(names, key=lambda name: "Moe" not in name))


def _unserved_calls(vllm: Installation) -> tuple[str, ...]:
    offered = {name.rpartition(".")[2] for name, _ in definitions(vllm.syntax(_CLIENT))}
    called = set()
    for handler in _HANDLERS:
        for node in ast.walk(vllm.syntax(f"entrypoints/openai/{handler}.py")):
            match node:
                case ast.Call(ast.Attribute(ast.Attribute(attr="engine_client"), method)):
                    called.add(method)
    return tuple(sorted(called - offered)) if offered else ()
