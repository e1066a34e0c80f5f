"""Which of a tree's known faults a launch would meet."""

from patcher import extensions
from patcher.errors import DoesNotFit
from patcher.launch.context import LaunchContext
from patcher.launch.findings import Fault, Irrelevant, LaunchCheck, Risk
from patcher.patching.receipt import OverlayRecord, read_receipt
from patcher.traps.known import KnownTrap, known_traps
from patcher.tree import abilities
from patcher.tree.installation import Installation
from patcher.tree.modules import Unknowable


def check_traps(context: LaunchContext, check: LaunchCheck) -> None:
    overlays = _intact_overlays(context.vllm)
    mended = {name for overlay in overlays for name in overlay.mends}
    withheld = {overlay.name for overlay in overlays if overlay.state == "withheld"}
    for name, trap in known_traps().items():
        with check.rule(context.source, name):
            if name in mended:
                continue
            if not trap.is_present(context.vllm):
                raise Irrelevant
            cause = trap.cause_in(context)
            if cause and not _is_avoided(context, trap, name in withheld):
                raise (Fault if trap.declared.certain else Risk)(
                    f"{context.vllm.path}/{trap.file_in(context.vllm)}",
                    cause,
                    f"{name} to be mended",
                    f"that {trap.declared.effect}",
                    _remedy(context, trap),
                )


def _is_avoided(context: LaunchContext, trap: KnownTrap, is_withheld: bool) -> bool:
    try:
        return trap.declared.avoided_by_our_model and context.runs_our_model
    except Unknowable:
        # An earlier patcher left these unmended beside kernels, so it is the model that decides.
        if is_withheld:
            raise
        return False


def _remedy(context: LaunchContext, trap: KnownTrap) -> str:
    patching = ""
    if trap.has_mend:
        is_default = trap.name in extensions.built_in(extensions.TRAPS)
        patching = f"run `patcher apply{'' if is_default else f' --with {trap.name}'}`"
    elif trap.declared.avoided_by_our_model and context.model.is_qwen3_5:
        has_rival = abilities.has_vendors_model(context.vllm)
        option = f" --with {abilities.OUR_MODEL}" if has_rival else ""
        patching = f"run `patcher apply{option}` for our model, which avoids it"
    text = ", or ".join(filter(None, (patching, trap.declared.workaround)))
    return f"{text[0].upper()}{text[1:]}." if text else "Apply an overlay that mends it."


def _intact_overlays(vllm: Installation) -> list[OverlayRecord]:
    """Mending leaves the faulty code behind a hook, so only the receipt can tell of it."""
    try:
        receipt = read_receipt(vllm.files)
    except DoesNotFit:  # `verify` reports that.
        receipt = None
    if receipt is None:
        return []
    undone = {
        edit.overlay
        for record in receipt.files
        if record.installation == vllm.path and record.edits and record.sha256
        if vllm.files.digest(record.path) != record.sha256
        for edit in record.edits
    }
    return [
        overlay
        for found in receipt.installations
        if found.path == vllm.path
        for overlay in found.overlays
        if overlay.name not in undone
    ]
