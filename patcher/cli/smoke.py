from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from patcher.cli import offers
from patcher.cli.common import (
    FILE,
    PATH,
    Console,
    console,
    engine_option,
    extension_option,
    json_option,
    terminable,
)
from patcher.cli.numbers import Finite, Seconds
from patcher.errors import BadInput
from patcher.smoke.options import Options

if TYPE_CHECKING:
    from patcher.smoke.gate import SmokeGate

_LIMIT = Seconds(0, min_open=True)


@click.command("smoke")
@click.option("--url", metavar="URL", help="A running server, with or without /v1.")
@click.option("--image", metavar="IMAGE", help="Start a container, with the target's devices.")
@click.option("--rehearse", is_flag=True, help="Run --root's or --image's tree on a CPU instead.")
@click.option("--root", type=PATH, metavar="DIR", help="The top of the image's filesystem.")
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
    type=PATH,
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
    default=Options.timeout,
    show_default=True,
    help="The limit for each whole response.",
)
@click.option(
    "--deadline",
    type=_LIMIT,
    default=Options.deadline,
    show_default=True,
    help="The limit for all checks, from when the server is up.",
)
@click.option("--junit", type=PATH, metavar="FILE", help="Also write JUnit XML.")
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
    type=PATH,
    metavar="DIR",
    help="With --mtp: where the MTP depth is read. Default: the served model's folder.",
)
@click.option("--random-weights", is_flag=True, help="With --mtp: judge tokens, but not prose.")
@extension_option
@json_option
@click.argument("arguments", nargs=-1, metavar="[-- SERVER ARGS]")
def command(as_json: bool, **given: Any) -> None:
    """Judge an OpenAI-compatible server by what it answers.

    Give --url for a server that is running, --image to start a container, or --rehearse to start
    a tree's server on the CPU. SERVER ARGS are added to the command of one that patcher starts.
    """
    from patcher.cli.smoking import show_event
    from patcher.smoke.pipeline import smoke_test

    with console(as_json) as out, terminable():
        smoke_test(Options(**given), partial(show_event, out))


def parse_gate(
    out: Console, words: Sequence[str], model: Path | None, rehearse: bool
) -> "SmokeGate":
    """Read the options after `image build`'s `--`, so that a slip shows before the build."""
    from patcher.cli.smoking import show_event
    from patcher.smoke.gate import SmokeGate

    try:
        given = command.make_context("patcher smoke", [f"--model={model or ''}", *words]).params
    except click.UsageError as error:
        hint = "See `patcher smoke --help`."
        raise BadInput(f"After `--`: {error.format_message()}", hint) from None
    # Otherwise the image would be published for a test that another server has passed.
    for name in ("url", "image", "root"):
        if given[name] is not None:
            raise BadInput(f"After `--`: --{name} can't be given: the new image is tested")
    if given["rehearse"] and not rehearse:
        raise BadInput("After `--`: --rehearse belongs before it")
    folders, _ = given.pop("extension_folders"), given.pop("as_json")
    given["rehearse"] = rehearse
    return SmokeGate(Options(**given), partial(show_event, out), folders)
