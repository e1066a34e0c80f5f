"""What to advise when a plan is refused. No choice of overlays is advised until it has planned."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import replace

from patcher.errors import BadInput, DoesNotFit
from patcher.extensions import overlay_name
from patcher.patching.catalog import Selection
from patcher.patching.detect import System
from patcher.patching.outlook import stopped
from patcher.patching.plan import ChangeSet
from patcher.tree import layout


def next_step(system: System, selection: Selection, plan: Callable[[Selection], ChangeSet]) -> str:
    if system.target.overlays and any(map(layout.too_old, system.installed("vllm"))):
        return "Ask the vendor for an image with a later vLLM."
    for other in _smaller_selections(system, selection):
        try:
            changes = plan(other)
        except (BadInput, DoesNotFit):
            continue
        return _advice(selection, other, changes)
    return "Leaving out the overlays named here doesn't help. Start from the vendor's own image."


def _smaller_selections(system: System, selection: Selection) -> Iterator[Selection]:
    """Without the overlays that are at fault, and then also without those that need them."""
    usual = {*map(overlay_name, system.target.overlays)}
    found, tried = stopped(system, selection), [selection]
    causes, all_of_them = {name for name in found if found[name]}, {*found}
    # An overlay that was asked for may be needless, and so harmless, once it no longer is.
    for dropped, left_out in ((causes, set()), (causes, causes), (all_of_them, all_of_them)):
        requested = selection.requested - dropped
        excluded = selection.excluded | (left_out & usual)
        wanted = sorted((usual - excluded) | requested)
        other = replace(selection, wanted=wanted, requested=requested, excluded=excluded)
        if other not in tried:
            tried.append(other)
            yield other


def _advice(asked: Selection, other: Selection, changes: ChangeSet) -> str:
    steps = []
    if dropped := sorted(asked.requested - other.requested):
        steps.append(f"drop `{' '.join(f'--with {name}' for name in dropped)}`")
    if added := sorted(other.excluded - asked.excluded):
        steps.append(f"add `{' '.join(f'--without {name}' for name in added)}`")
    skipped = {
        overlay.name
        for found in changes.receipt.installations
        for overlay in found.overlays
        if overlay.state == "skipped" and any(name in overlay.reason for name in added)
    }
    lost = (
        f"{name}: {asked.catalog[name].summary}" for name in sorted({*dropped, *added, *skipped})
    )
    return (
        f"The rest plans cleanly if you {' and '.join(steps)}. You would do without:\n"
        + textwrap.indent("\n".join(lost), "  ")
    )
