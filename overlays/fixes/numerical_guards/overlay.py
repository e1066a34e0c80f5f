from patcher.api import Edits, Installation, Needless, Overlay, Skipped

from .deltarule import Untraceable, find_fallbacks, missing_guards

MODEL = "model_executor/models/qwen3_5.py"


def edits(vllm: Installation) -> Edits:
    if not vllm.has(MODEL):
        raise Skipped(f"the tree has no {MODEL} of the vendor's to guard")
    fallbacks = find_fallbacks(vllm.syntax(MODEL))
    if not fallbacks:
        raise Skipped(
            f"no torch fallback of the delta rule shows in {MODEL}: no function there adds to a "
            "state the difference between a value and a product with that state. If this model "
            "gives NaN, try --with qwen3-5-model"
        )
    if not vllm.holds(MODEL, "import torch"):
        raise Skipped(f"the guards need `import torch`, which {MODEL} lacks")
    try:
        guards = [edit for fallback in fallbacks for edit in missing_guards(fallback)]
    except Untraceable as value:
        raise Skipped(f"{MODEL} doesn't show which dtype `{value}` must keep") from None
    if not guards:
        names = ", ".join(dict.fromkeys(fallback.name for fallback in fallbacks))
        raise Needless(f"none of these guards is missing from {names}")
    return {MODEL: guards}


OVERLAY = Overlay(
    summary="Guard the torch delta rule in a vendor's own model against overflow",
    guarded=[MODEL],
    edits=edits,
)
