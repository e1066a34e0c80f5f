import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from patcher.cli.common import FILE, PATH, Console, console, device_option, json_option, terminable
from patcher.cli.numbers import Seconds
from patcher.cli.sources import Source
from patcher.doctor.report import Finding, Report
from patcher.errors import BadInput
from patcher.progress import Phase

if TYPE_CHECKING:
    from patcher.doctor.rounds import Launcher

_FAULTS = ("hang", "wrong", "error", "crash", "full")
_COLOURS = {"passed": "green", "failed": "red"}


@click.command("doctor")
@click.option("--image", metavar="IMAGE", help="Run in containers of this image, with the cards.")
@click.option("--rehearse", is_flag=True, help="Run on stand-ins, with --root's or --image's tree.")
@click.option("--root", type=PATH, metavar="DIR", help="The top of the image's filesystem.")
@click.option("--python", type=FILE, help="The interpreter that has torch. Default: vLLM's.")
@device_option
@click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="CARD:FAULT[:OP]",
    help=f"Give a stand-in card a fault: {', '.join(_FAULTS)}.",
)
@click.option(
    "--volume",
    "volumes",
    multiple=True,
    metavar="PATH:PATH",
    help="A mount for the containers, as for `docker run`.",
)
@click.option(
    "--env", "variables", multiple=True, metavar="NAME=VALUE", help="A variable for the containers."
)
@click.option(
    "--model", type=PATH, metavar="DIR", help="Choose a tensor parallel size for this model."
)
@click.option(
    "--timeout",
    type=Seconds(0, min_open=True),
    default=30,
    show_default=True,
    help="The limit for one operation, after which its card counts as hung.",
)
@click.option(
    "--output",
    type=PATH,
    metavar="FILE",
    help="Where the prices go. Default: card-prices.json; in a rehearsal, stand-in-prices.json.",
)
@click.option("--no-prices", is_flag=True, help="Time nothing, and write no file.")
@json_option
def command(
    model: Path | None,
    timeout: float,
    output: Path | None,
    no_prices: bool,
    as_json: bool,
    **where: Any,
) -> None:
    """Check the cards, and measure what operations cost there.

    Run it inside the vendor's container, before or after `apply`, or give --image. It names each
    bad card, and the settings that avoid it.
    """
    from patcher.doctor.examination import Examination
    from patcher.doctor.rounds import Probe
    from patcher.doctor.sizing import Needs, needs_of

    with console(as_json) as out, terminable():
        place, report = Place(**where), Report()
        output = _price_file(output, no_prices, place.rehearse)
        needs = needs_of(model) if model else Needs()
        try:
            with (
                tempfile.TemporaryDirectory(prefix="patcher-") as scratch,
                place.launcher(out, Path(scratch)) as launcher,
            ):
                probe = Probe(launcher, Path(scratch), timeout)
                Examination(probe, needs, output, report, partial(_show, out)).run()
        finally:
            out.result.update(msgspec.to_builtins(report))
        report.require_health()
        cards = "stand-in cards" if report.stand_ins else "cards"
        out.conclude(f"The {cards} work. Serve with {report.launch}.", "green")


@dataclass(frozen=True)
class Place:
    image: str | None
    rehearse: bool
    root: Path | None
    python: Path | None
    device: str
    faults: tuple[str, ...]
    volumes: tuple[str, ...]
    variables: tuple[str, ...]

    def __post_init__(self) -> None:
        is_container = self.image is not None and not self.rehearse
        if self.root and self.image is not None:
            raise BadInput("Give either --root or --image")
        if not self.rehearse and self.root and self.root.resolve() != Path("/"):
            hint = "Run doctor inside that root, or give --image or --rehearse."
            raise BadInput(f"--root {self.root} can't reach the cards from here", hint)
        if not self.rehearse and (self.faults or self.device != "cpu"):
            raise BadInput("--fault and --device go with --rehearse")
        if self.device == "cuda" and self.python is None:
            raise BadInput("--device cuda needs --python", "Name one that has torch for CUDA.")
        if is_container and self.python:
            raise BadInput("--python can't be given for a container: the image's python3 is used")
        if not is_container and (self.volumes or self.variables):
            raise BadInput("--volume and --env go with --image, without --rehearse")
        if not all("=" in variable for variable in self.variables):
            raise BadInput("--env takes NAME=VALUE")

    @contextlib.contextmanager
    def launcher(self, out: Console, scratch: Path) -> Iterator["Launcher"]:
        from patcher.doctor import launchers
        from patcher.image.extracting import rehearsable
        from patcher.image.reference import parse_reference

        with contextlib.ExitStack() as stack:
            if self.rehearse:
                faults, root = list(map(_fault, self.faults)), self.root or Path("/")
                out.conclude("Rehearsal: the cards and their kernels are stand-ins.", "yellow")
                if self.image is not None:
                    files = stack.enter_context(Source(image=self.image).files(out))
                    root = stack.enter_context(rehearsable(files))
                yield stack.enter_context(
                    launchers.on_stand_ins(
                        root, scratch, self.device, self.python, faults, out.line
                    )
                )
            elif self.image is not None:
                out.phase("Init", str(image := parse_reference(self.image)))
                variables = dict(variable.partition("=")[::2] for variable in self.variables)
                yield stack.enter_context(
                    launchers.in_containers(image, variables, self.volumes, out.line)
                )
            else:
                out.phase("Init", "this machine")
                yield launchers.on_this_machine(self.python, out.line)


def _fault(text: str) -> str:
    if not (found := re.fullmatch(rf"([\w-]+:(?:{'|'.join(_FAULTS)}))(:\w+)?", text)):
        hint = f"FAULT is one of {', '.join(_FAULTS)}, as in 1:hang or all:wrong:addcmul."
        raise BadInput(f"--fault {text}: expected CARD:FAULT or CARD:FAULT:OP", hint)
    return found[1] + (found[2] or ":mm")


def _price_file(given: Path | None, no_prices: bool, rehearse: bool) -> Path | None:
    """It is checked first, since the timings take a while."""
    if no_prices:
        if given:
            raise BadInput("Give either --output or --no-prices")
        return None
    path = given or Path("stand-in-prices.json" if rehearse else "card-prices.json")
    if (path.exists() and not path.is_file()) or not os.access(f"{path.parent}/.", os.W_OK):
        hint = "Give --output a file in a folder that you may write, or give --no-prices."
        raise BadInput(f"Can't write the prices to {path}", hint)
    return path


def _show(out: Console, event: str | Phase | Finding) -> None:
    if isinstance(event, Phase):
        out.phase(*event)
    elif isinstance(event, Finding):
        out.item(event.status, str(event), _COLOURS.get(event.status, "yellow"))
        if event.status == "warning" and event.hint:
            out.item("", event.hint)
    else:
        out.line(event)
