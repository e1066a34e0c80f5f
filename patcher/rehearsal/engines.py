"""What stands behind a rehearsed API server."""

import enum

from patcher.errors import DoesNotFit
from patcher.tree.installation import Installation


class Engine(str, enum.Enum):
    REHEARSED = "rehearsed"
    SCRIPTED = "scripted"

    @property
    def notice(self) -> str:
        if self is Engine.REHEARSED:
            what = "the tree is real, but its kernels are stand-ins"
        else:
            what = "the API server is real, but its engine is scripted and runs no model"
        return f"Rehearsal: {what}. Nothing runs on the card."

    @property
    def phrase(self) -> str:
        return "on stand-in kernels" if self is Engine.REHEARSED else "with a scripted engine"


def engine_for(vllm: Installation) -> Engine:
    return Engine.REHEARSED if fits_the_kernels(vllm) else Engine.SCRIPTED


def fits_the_kernels(vllm: Installation) -> bool:
    """Whether the tree calls ixformer's kernels from a V0 engine, as the stand-ins expect."""
    return b"ixformer" in vllm.read("_custom_ops.py") and not vllm.has("v1/engine/async_llm.py")


def no_engine(who: str) -> DoesNotFit:
    return DoesNotFit(
        f"{who} needs a real engine, and this rehearsal's is scripted",
        "Stand-in kernels run only CoreX's vLLM 0.6.3. Judge any other on its card.",
    )
