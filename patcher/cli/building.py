"""How the events and the result of an image's build look."""

from functools import partial
from typing import TYPE_CHECKING

import msgspec

from patcher.cli.common import Console
from patcher.cli.launches import show_launch
from patcher.cli.phases import show_detect, show_patch, show_verify
from patcher.image import events
from patcher.progress import Phase

if TYPE_CHECKING:
    from patcher.image.pipeline import BuildResult
    from patcher.smoke.judge import Report


def printer(out: Console) -> events.Notify:
    return partial(show_event, out)


def show_event(out: Console, event: events.Event) -> None:
    match event:
        case str():
            out.line(event)
        case Phase():
            out.phase(*event)
        case events.CacheLookup(hit):
            out.result["reused"] = hit is not None
            if hit:
                _show_reused(out, hit)
        case events.Planned():
            show_detect(out, event.base)
            show_patch(out, event.patch)
            show_launch(out, event.recipe_file, event.launch)
        case events.Verified():
            show_verify(out, event.checks)
        case events.Assembled(labels, size, report):
            out.result["labels"] = labels
            if report:
                out.result.update(layer_bytes=size, unservable=report.unservable)
                out.result["why_unservable"] = report.why_unservable
        case events.Imported():
            out.result["checks"] = msgspec.to_builtins(event.checks)
        case events.Published(place, digest):
            out.result.setdefault("outputs", []).append({"image": str(place), "digest": digest})
            out.item("published", f"{place} ({digest})", "green")


def show_conclusion(out: Console, result: "BuildResult", smoke: "Report | None") -> None:
    if smoke is None:
        loading = (
            "Its modules load" if result.modules_load else "Not all of its modules were loaded"
        )
        loading = "Its modules were not loaded" if result.report else loading
        proof = f"{loading}, and it has not served: see --smoke and --rehearse"
    elif smoke.container:
        cards = "with the" if smoke.container.devices else "but with no"
        proof = f"It passed its smoke test, {cards} card"
    elif smoke.engine == "scripted":
        proof = "Its API server passed a rehearsal with a scripted engine; no model ran"
    else:
        proof = "Its tree passed a rehearsal on the CPU; nothing ran on a card"
    out.conclude(f"Built and verified. {proof}.", "green")
    if failing := smoke and smoke.comparison and smoke.comparison.still_failing:
        out.conclude(f"It fails as its base does in: {', '.join(failing)}.", "yellow")
    if result.report and result.report.why_unservable:
        out.conclude(result.report.why_unservable, "yellow")


def _show_reused(out: Console, report: events.LayerReport) -> None:
    """--json gets the whole of the first build's report, and the terminal only its warnings."""
    silent = Console(to_stderr=True, silent=True)
    show_event(silent, report.planned)
    show_event(silent, report.verified)
    out.result.update(silent.result)
    out.phase("Patch", "as planned and verified before, on this very base")
    for check in report.planned.launch:
        for warning in check.warnings:
            out.item("warning", f"{warning.file}: {warning.problem}", "yellow")
            out.item("", warning.hint)
