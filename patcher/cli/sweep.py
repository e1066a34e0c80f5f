import dataclasses
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from patcher.cli import offers
from patcher.cli.common import Console, console, extension_option, json_option, terminable
from patcher.cli.numbers import Seconds, shares
from patcher.errors import BadInput, CheckFailed, Inconclusive

if TYPE_CHECKING:
    from patcher.sweep.records import Run
    from patcher.sweep.report import Report
    from patcher.sweep.setup import Setup
    from patcher.sweep.store import Store

_COLOURS = {"GAIN": "green", "FAIL": "red", "INCONCLUSIVE": "yellow"}


@dataclasses.dataclass(frozen=True)
class _Options:
    plan: str
    model: str | None
    draft_model: str | None
    prompts: str | None
    image: str | None
    rehearse: bool
    root: str | None
    settings: tuple[str, ...]
    output: Path | None
    dry_run: bool
    deadline: float | None
    retry: bool
    arguments: tuple[str, ...]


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
    "--output",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Where the results go. Default: sweeps/PLAN.",
)
@click.option("--dry-run", is_flag=True, help="Print the commands, and start no server.")
@click.option(
    "--deadline", type=Seconds(0), help="Stop the servers after so long, and report what there is."
)
@click.option("--retry", is_flag=True, help="Make the runs again that failed or were doubted.")
@extension_option
@json_option
@click.argument("arguments", nargs=-1, metavar="[-- SERVER ARGS]")
def command(as_json: bool, **given: Any) -> None:
    """Measure whether speculation pays. PLAN is a file, `mtp` or `draft`.

    SERVER ARGS are added to every server's arguments. Run the same command again to resume.
    """
    from patcher.sweep.loading import find_plan, load_plan
    from patcher.sweep.setup import set_up
    from patcher.sweep.store import Store

    options, start = _Options(**given), time.monotonic()
    with console(as_json) as out, terminable():
        path = find_plan(options.plan)
        setup = set_up(load_plan(path, _settings(options), options.arguments), out.line)
        store = Store(options.output or Path("sweeps", path.stem))
        if options.dry_run:
            _show_commands(out, setup, store)
        else:
            spent = time.monotonic() - start
            left = None if options.deadline is None else options.deadline - spent
            _sweep(out, setup, store, left, options.retry)


def _settings(options: _Options) -> dict[str, Any]:
    from patcher.sweep.loading import parse_setting

    if (options.root and not options.rehearse) or (options.image and options.rehearse):
        raise BadInput("Give either --image IMAGE or --rehearse --root DIR")
    settings: dict[str, Any] = {}
    if options.rehearse:  # A plan for the card can be rehearsed as it is.
        settings = {"server.rehearse": options.root or "/", "server.image": None}
        settings |= {"server.command": [], "server.volumes": []}
    elif options.image:
        settings = {"server.image": options.image, "server.rehearse": None, "server.python": None}
    named = {
        "server.model": options.model,
        "server.draft_model": options.draft_model,
        "workload.prompts": options.prompts,
    }
    settings |= {key: value for key, value in named.items() if value is not None}
    return settings | dict(map(parse_setting, options.settings))


def _show_commands(out: Console, setup: "Setup", store: "Store") -> None:
    from patcher.sweep.preview import preview

    done = store.runs() if store.resumes(setup.inputs()) else {}
    out.result["commands"] = commands = preview(setup, done)
    for one in commands:
        out.phase("Run", one["run"] + "".join(f", {note}" for note in one["notes"]))
        for line in one["commands"]:
            out.line(line)
    out.conclude(f"Each run would send {len(setup.prompts.measured)} prompts. Nothing was started.")


def _sweep(out: Console, setup: "Setup", store: "Store", left: float | None, retry: bool) -> None:
    import msgspec

    from patcher.sweep.page import as_html
    from patcher.sweep.report import make_report
    from patcher.sweep.store import write_json
    from patcher.sweep.sweeping import Sweep
    from patcher.wholefiles import write_whole

    inputs = setup.inputs()
    sweep = Sweep(setup, store, out.line, lambda run: _show_run(out, run))
    with store.opened(inputs) as mark:
        if retry:
            sweep.forget_failures()
        done = len(store.runs())
        out.phase("Sweep", f"into {store.folder}" + (f", which holds {done} runs" if done else ""))
        stopped = sweep.run(mark, left)
        report = make_report(setup, store, inputs)
        write_json(store.folder / "report.json", report)
        write_whole(store.folder / "report.html", [as_html(report).encode(errors="replace")])
    out.result.update(msgspec.to_builtins(report), output=str(store.folder))
    _show_report(out, report, store)
    if stopped:
        raise stopped
    if report.status in ("FAIL", "INCONCLUSIVE"):
        again = any(run.failure or run.doubt for run in report.runs)
        hint = "--retry makes the runs again that failed or were doubted." if again else ""
        raise (CheckFailed if report.status == "FAIL" else Inconclusive)(report.conclusion, hint)


def _show_run(out: Console, run: "Run") -> None:
    if run.failure:
        out.item("failed", f"{run.name}: {run.failure}", "red")
        for line in run.cause:
            out.item("", line)
    elif run.doubt:
        out.item("doubted", f"{run.name}: {run.doubt}", "yellow")
    else:
        out.item("measured", f"{run.name} in {run.seconds:.1f} s", "green")


def _show_report(out: Console, report: "Report", store: "Store") -> None:
    from patcher.sweep import table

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
