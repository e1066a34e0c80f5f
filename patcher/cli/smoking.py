"""How the events of a smoke test look, in `smoke` and in `image build`."""

from dataclasses import asdict

from patcher.cli.common import Console
from patcher.cli.sources import show_image
from patcher.progress import Phase
from patcher.smoke.comparison import Comparison
from patcher.smoke.judge import Event, OpenedImage, Report
from patcher.smoke.results import Result, count

_CAVEATS = {
    "rehearsed": ". The kernels were stand-ins: nothing ran on the card.",
    "scripted": ". The engine was scripted: no model ran, here or on the card.",
}
_COLOURS = {"passed": "green", "scripted": "cyan", "failed": "red"}
_LONGEST_COMMAND = 2000


def show_event(out: Console, event: Event) -> None:
    match event:
        case str():
            out.line(event)
        case Phase():
            out.phase(*event)
        case OpenedImage():
            show_image(out, *event)
        case Result():
            _show_result(out, event)
        case Report():
            _note_for_json(out, event)
            if event.model or count(event.results)["failed"]:
                _show_summary(out, event)
        case _:
            out.fail(event)


def _note_for_json(out: Console, report: Report) -> None:
    out.result.update(
        report.server_facts,
        summary={status.replace(" ", "_"): n for status, n in count(report.results).items()},
        checks=list(map(asdict, report.results)),
        cause=report.cause,
    )
    if report.options.compare:
        out.result["comparison"] = report.comparison and asdict(report.comparison)
    if container := report.container:
        out.result.update(container._asdict(), log=str(container.log))
    optional = {"needs_kernel": report.needs_kernel, "mtp": report.mtp}
    out.result.update({key: value for key, value in optional.items() if value})


def _show_result(out: Console, result: Result) -> None:
    seconds = f"{result.seconds:6.1f} s" if result.status in _COLOURS and result.seconds else ""
    text = "  ".join(filter(None, (result.name.ljust(26), seconds, result.reason)))
    out.item(result.status, text.rstrip(), _COLOURS.get(result.status, "yellow"))


def _show_comparison(out: Console, found: Comparison) -> None:
    out.phase(
        "Compare",
        f"{len(found.fixed)} fixed, {len(found.still_failing)} still failing, "
        f"{len(found.broken)} broken",
    )
    if found.cause:
        out.line(f"The tree as it was didn't serve: {found.cause[0]}")
    for label, names, colour in (
        ("fixed", found.fixed, "green"),
        ("still failing", found.still_failing, "yellow"),
        ("broken", found.broken, "red"),
        ("not compared", found.not_compared, "red"),
    ):
        if names:
            out.item(label.ljust(13), ", ".join(names), colour)


def _show_summary(out: Console, report: Report) -> None:
    for result in report.results:
        if result.status == "failed":
            out.phase("Failed", ": ".join(filter(None, (result.name, result.about))))
            for label, text in result.details:
                if len(text) > _LONGEST_COMMAND:
                    text = f"{text[:300]} [...] (--json and --junit have all of it)"
                for number, line in enumerate(text.splitlines()):
                    out.item("" if number else label, line)
    for number, line in enumerate(report.cause):
        out.phase("" if number else "Log", line)
    if report.comparison:
        _show_comparison(out, report.comparison)
    counts = count(report.results)
    summary = (
        f"{counts['passed']} passed, {counts['scripted']} passed on a scripted reply, "
        f"{counts['skipped']} skipped, {counts['failed']} failed"
        + (f", {counts['not run']} not run" if counts["not run"] else "")
        + _CAVEATS.get(report.engine or "", ".")
    )
    out.conclude(summary, "red" if counts["failed"] else None)
