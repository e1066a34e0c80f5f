import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from patcher.cli import offers
from patcher.cli.common import PATH, Console, console, extension_option, json_option, terminable
from patcher.cli.numbers import Seconds, shares
from patcher.progress import Phase

if TYPE_CHECKING:
    from patcher.sweep.records import Run
    from patcher.sweep.report import Report
    from patcher.sweep.setup import Setup
    from patcher.sweep.store import Store

_COLOURS = {"GAIN": "green", "FAIL": "red", "INCONCLUSIVE": "yellow"}


@click.command("sweep")
@click.argument("plan", shell_complete=offers.plans)
@click.option(
    "--model", metavar="DIR", shell_complete=offers.paths, help="The model, in place of the plan's."
)
@click.option(
    "--draft-model",
    metavar="DIR",
    shell_complete=offers.paths,
    help="The draft model, for the variants of the method `draft`.",
)
@click.option(
    "--prompts",
    metavar="FILE",
    shell_complete=offers.paths,
    help="Your prompts: text, JSON Lines or Parquet.",
)
@click.option("--image", metavar="IMAGE", help="Run each server in a container.")
@click.option("--rehearse", is_flag=True, help="Run --root's server on a CPU, on stand-in kernels.")
@click.option(
    "--root",
    metavar="DIR",
    shell_complete=offers.paths,
    help="With --rehearse: the top of the image's filesystem.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Set any key of the plan, such as workload.count=8.",
)
@click.option(
    "--output", type=PATH, metavar="DIR", help="Where the results go. Default: sweeps/PLAN."
)
@click.option("--dry-run", is_flag=True, help="Print the commands, and start no server.")
@click.option(
    "--deadline", type=Seconds(0), help="Stop the servers after so long, and report what there is."
)
@click.option("--retry", is_flag=True, help="Make the runs again that failed or were doubted.")
@extension_option
@json_option
@click.argument("arguments", nargs=-1, metavar="[-- SERVER ARGS]")
def command(
    plan: str, arguments: tuple[str, ...], output: Path | None, as_json: bool, **given: Any
) -> None:
    """Measure whether speculation pays. PLAN is a file, `mtp` or `draft`.

    SERVER ARGS are added to every server's arguments. Run the same command again to resume.
    """
    from patcher.sweep.loading import find_plan, load_plan, overrides
    from patcher.sweep.setup import set_up
    from patcher.sweep.store import Store
    from patcher.sweep.sweeping import Sweep

    dry_run, deadline, retry = map(given.pop, ("dry_run", "deadline", "retry"))
    until = None if deadline is None else time.monotonic() + deadline
    with console(as_json) as out, terminable():
        path = find_plan(plan)
        setup = set_up(load_plan(path, overrides(**given), arguments), out.line)
        store = Store(output or Path("sweeps", path.stem))
        if dry_run:
            _show_commands(out, setup, store)
            return
        report, failure = Sweep(setup, store, partial(_show_event, out)).run(until, retry=retry)
        _show_report(out, report, store)
        if failure:
            raise failure


def _show_commands(out: Console, setup: "Setup", store: "Store") -> None:
    from patcher.sweep.preview import preview

    done = store.runs() if store.resumes(setup.inputs()) else {}
    out.result["commands"] = commands = preview(setup, done)
    for one in commands:
        out.phase("Run", one["run"] + "".join(f", {note}" for note in one["notes"]))
        for line in one["commands"]:
            out.line(line)
    out.conclude(f"Each run would send {len(setup.prompts.measured)} prompts. Nothing was started.")


def _show_event(out: Console, event: "str | Phase | Run") -> None:
    if isinstance(event, str):
        out.line(event)
    elif isinstance(event, Phase):
        out.phase(*event)
    elif event.failure:
        out.item("failed", f"{event.name}: {event.failure}", "red")
        for line in event.cause:
            out.item("", line)
    elif event.doubt:
        out.item("doubted", f"{event.name}: {event.doubt}", "yellow")
    else:
        out.item("measured", f"{event.name} in {event.seconds:.1f} s", "green")


def _show_report(out: Console, report: "Report", store: "Store") -> None:
    from patcher.sweep import table

    out.result.update(msgspec.to_builtins(report), output=str(store.folder))
    out.phase("Report", f"{store.folder / 'report.html'}, and report.json beside it")
    lines = [list(table.HEADINGS), *table.lines(report)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for cells in lines:
        out.line("  ".join(map(str.ljust, cells, widths)).rstrip())
    for gate in report.gates:
        ladder = f"Ladder: {', '.join(gate.ladder) or 'none'}."
        out.phase(
            "Gate", f"{gate.name}: " + ". ".join(filter(None, (gate.status, gate.reason, ladder)))
        )
    for row in report.variants:
        if row.acceptance and row.acceptance.per_position:
            out.phase("Drafts", f"{row.name}, by position: {shares(row.acceptance.per_position)}")
    for note in (*(f"{r.name}: {r.reason}." for r in report.variants if r.reason), *report.notes):
        out.phase("Note", note)
    if report.stand_in_kernels:
        out.phase("Note", table.REHEARSAL)
    out.conclude(f"{report.status}. {report.conclusion}", _COLOURS.get(report.status))
    if report.command:
        out.line(report.command)
