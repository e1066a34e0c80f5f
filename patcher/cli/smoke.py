import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from patcher.cli import offers
from patcher.cli.common import (
    FILE,
    Console,
    console,
    engine_option,
    extension_option,
    json_option,
    terminable,
)
from patcher.cli.numbers import Finite, Seconds
from patcher.cli.sources import Source
from patcher.errors import BadInput
from patcher.smoke.options import Options, check_usage
from patcher.smoke.results import Result, count, require_success

if TYPE_CHECKING:
    from patcher.image.stored import StoredImage
    from patcher.smoke.comparison import Comparison
    from patcher.smoke.judge import Report

_PATH = click.Path(path_type=Path)
_CAVEATS = {
    "rehearsed": ". The kernels were stand-ins: nothing ran on the card.",
    "scripted": ". The engine was scripted: no model ran, here or on the card.",
}
_COLOURS = {"passed": "green", "scripted": "cyan", "failed": "red"}
_LONGEST_COMMAND = 2000


_LIMIT = Seconds(0, min_open=True)


@click.command("smoke")
@click.option("--url", metavar="URL", help="A running server, with or without /v1.")
@click.option("--image", metavar="IMAGE", help="Start a container, with the target's devices.")
@click.option("--rehearse", is_flag=True, help="Run --root's or --image's tree on a CPU instead.")
@click.option("--root", type=_PATH, metavar="DIR", help="The top of the image's filesystem.")
@click.option(
    "--model",
    metavar="NAME|DIR",
    shell_complete=offers.paths,
    help="With --url, its name; default: the first. Otherwise its folder; a rehearsal's"
    " default is a tiny one with scripted replies.",
)
@click.option("--scripted", is_flag=True, help="Script the replies of a rehearsed --model too.")
@click.option("--shrink", is_flag=True, help="Rehearse a small, scripted copy of --model.")
@click.option(
    "--compare",
    is_flag=True,
    help="Also rehearse the tree as it was, and fail only for what the patch has broken.",
)
@engine_option
@click.option("--python", type=FILE, help="Rehearse in this interpreter.")
@click.option(
    "--suite",
    metavar="NAME|FILE",
    shell_complete=offers.suites,
    help="The checks to run. Default: `default`; in a rehearsal, `patched`.",
)
@click.option(
    "--only",
    multiple=True,
    metavar="CHECK",
    help="Run only these: names or shell patterns, between commas.",
)
@click.option(
    "--skip", multiple=True, metavar="CHECK", help="Leave these out, named as for --only."
)
@click.option("--strict", is_flag=True, help="Fail where the server or its model lacks a feature.")
@click.option(
    "--api-key",
    envvar="PATCHER_API_KEY",
    show_envvar=True,
    metavar="KEY",
    help="The server's key. It wins over a password in the URL.",
)
@click.option("--log", type=FILE, help="The server's log, to be read after the requests.")
@click.option(
    "--keep-log",
    type=_PATH,
    metavar="FILE",
    help="Where the container's log goes. Default: a new temporary file.",
)
@click.option(
    "--volume",
    "volumes",
    multiple=True,
    metavar="PATH:PATH",
    help="A mount for the container, as for `docker run`.",
)
@click.option(
    "--env", "variables", multiple=True, metavar="NAME=VALUE", help="A variable for the container."
)
@click.option("--kernels", is_flag=True, help="The image has the vendor's kernels. Or give --root.")
@click.option(
    "--target",
    default="",
    metavar="NAME",
    shell_complete=offers.targets,
    help="Whose log lines and devices to use. Default: that of --root or --image, or else corex.",
)
@click.option(
    "--wait", type=Seconds(0), help="How long to wait for start-up. Default: 600; with --url, 0."
)
@click.option(
    "--timeout",
    type=_LIMIT,
    default=300,
    show_default=True,
    help="The limit for each whole response.",
)
@click.option(
    "--deadline",
    type=_LIMIT,
    default=3600,
    show_default=True,
    help="The limit for all checks, from when the server is up.",
)
@click.option("--junit", type=_PATH, metavar="FILE", help="Also write JUnit XML.")
@click.option("--mtp", type=click.IntRange(1, 256), metavar="N", help="Judge MTP with N tokens.")
@click.option(
    "--floor",
    type=Finite(0, 1),
    help="With --mtp: the least share of drafts accepted. Default: 0.3; a random head needs 0.",
)
@click.option("--baseline", metavar="URL", help="With --mtp and --url: the same model without MTP.")
@click.option(
    "--near-tie",
    type=Finite(0),
    help="With --mtp: the widest gap in logits that rounding may decide. Default: 0.05.",
)
@click.option(
    "--checkpoint",
    type=_PATH,
    metavar="DIR",
    help="With --mtp: where the MTP depth is read. Default: the served model's folder.",
)
@click.option("--random-weights", is_flag=True, help="With --mtp: judge tokens, but not prose.")
@extension_option
@json_option
@click.argument("arguments", nargs=-1, metavar="[-- SERVER ARGS]")
@click.pass_obj
def command(built: "StoredImage | None", /, as_json: bool, **given: Any) -> None:
    """Judge an OpenAI-compatible server by what it answers.

    Give --url for a server that is running, --image to start a container, or --rehearse to start
    a tree's server on the CPU. SERVER ARGS are added to the command of one that patcher starts.
    """
    from patcher.smoke.comparison import require_no_worse
    from patcher.smoke.judge import Report
    from patcher.smoke.planning import mtp_for, plan_for
    from patcher.smoke.rehearsing import require_patched
    from patcher.smoke.servers import judge_servers

    options = Options(**given)
    with console(as_json) as out, terminable():
        check_usage(options)
        mtp = mtp_for(options)
        plan = plan_for(options, mtp, out.line)
        report = Report(out.line, lambda result: _show_result(out, result))
        with _reporting(out, options, report), _unpacked(out, options, built) as unpacked:
            if options.compare:
                require_patched(unpacked.root or Path("/"))
            judge_servers(out, unpacked, plan, report, mtp)
        if report.comparison:
            require_no_worse(report.comparison, report.results)
        else:
            require_success(report.results)


@contextlib.contextmanager
def _unpacked(out: Console, options: Options, built: "StoredImage | None") -> Iterator[Options]:
    """The options, with a root and its launch in place of an image that is to be rehearsed."""
    from patcher.image.rootfs import files_of
    from patcher.smoke.unpacking import unpacked

    if options.image is None or not options.rehearse:
        yield options
        return
    with contextlib.ExitStack() as stack:
        if built:
            stored, files = built, stack.enter_context(files_of(built, out.line))
        else:
            stored, files = stack.enter_context(Source(image=options.image).layers(out))
        yield stack.enter_context(unpacked(options, stored.settings, files, out.line))


@contextlib.contextmanager
def _reporting(out: Console, options: Options, report: "Report") -> Iterator[None]:
    """However the run ends, report what was seen, and leave no earlier run's JUnit file."""
    from patcher.smoke.junit import as_junit

    try:
        junit = options.junit.open("wb") if options.junit else None
    except OSError as error:
        raise BadInput(f"--junit {options.junit}: {error.strerror}") from None
    try:
        yield
    except BaseException:
        if not count(report.results)["failed"]:  # What is left must not look like a success.
            report.results.append(Result("end", "not run", reason="the run was cut short"))
        raise
    finally:
        facts = {"url": report.url, "model": report.model, "stand_in_kernels": options.rehearse}
        facts["engine"] = out.result.get("engine")
        out.result.update(
            facts,
            summary={status.replace(" ", "_"): n for status, n in count(report.results).items()},
            checks=list(map(dataclasses.asdict, report.results)),
            cause=report.cause,
        )
        if options.compare:
            out.result["comparison"] = report.comparison and dataclasses.asdict(report.comparison)
        if junit:
            with junit:
                notes = {**facts, "cause": "\n".join(report.cause)}
                properties = {name: str(value) for name, value in notes.items() if value}
                junit.write(as_junit(report.results, properties))
        if report.model or count(report.results)["failed"]:
            _show_summary(out, report)


def _show_result(out: Console, result: Result) -> None:
    seconds = f"{result.seconds:6.1f} s" if result.status in _COLOURS and result.seconds else ""
    text = "  ".join(filter(None, (result.name.ljust(26), seconds, result.reason)))
    out.item(result.status, text.rstrip(), _COLOURS.get(result.status, "yellow"))


def _show_comparison(out: Console, found: "Comparison") -> None:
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


def _show_summary(out: Console, report: "Report") -> None:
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
        + _CAVEATS.get(out.result["engine"], ".")
    )
    out.conclude(summary, "red" if counts["failed"] else None)
