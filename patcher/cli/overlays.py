import shlex
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from patcher.cli.common import Console, console, extension_option, json_option
from patcher.cli.phases import show_detect
from patcher.cli.selecting import selection_options
from patcher.cli.sources import Source, source_options
from patcher.errors import BadInput, DoesNotFit
from patcher.extensions import BUILT_IN
from patcher.patching.detect import detect
from patcher.patching.history import History
from patcher.patching.survey import outline
from patcher.tree.filesystem import Directory

if TYPE_CHECKING:
    from patcher.patching.catalog import Catalog
    from patcher.patching.outlook import Prospect

_COLOURS = {
    **dict.fromkeys(("would apply", "already applied"), "green"),
    **dict.fromkeys(("skipped", "withheld"), "yellow"),
    **dict.fromkeys(("mismatch", "refused", "invalid"), "red"),
}
_WIDTH = len("already applied")


@click.group("overlays", invoke_without_command=True, subcommand_metavar="[new NAME]")
@source_options
@selection_options
@extension_option
@json_option
@click.pass_context
def command(
    context: click.Context,
    /,
    target: str | None,
    extra: tuple[str, ...],
    without: tuple[str, ...],
    as_json: bool,
    **where: Any,
) -> None:
    """List the overlays and their states on a tree, or start one.

    A state is what `apply` would do, given the same options. Nothing is written.
    """
    if context.invoked_subcommand:
        return
    from patcher.patching.catalog import select
    from patcher.patching.outlook import outlook
    from patcher.targets import GENERIC, load_target

    with console(as_json) as out:
        source, vendor = Source(**where), load_target(target) if target else None
        if source == Source() and not _has_own_vllm():
            catalog = select(vendor or load_target(GENERIC), extra, without).catalog
            _show(out, [_entry(catalog, name, []) for name in catalog])
            out.conclude("There is no vLLM here. For their states, pass --root or --image.")
            return
        with source.files(out) as files:
            history = History(files)
            system = history.vendor_system(vendor)
            show_detect(out, outline(system))
            selection = select(system.require_target(), extra, without)
            prospects = outlook(system, selection, history.receipt)
        names = dict.fromkeys(prospect.overlay for prospect in prospects)
        _show(out, [_entry(selection.catalog, name, prospects) for name in names])


@command.command("new")
@click.argument("name")
@click.option(
    "--in",
    "extension",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    metavar="DIR",
    help="The folder that holds, or will hold, overlays/. Default: this one.",
)
@click.option(
    "--diff",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Start from this unified diff, in place of the example.",
)
@json_option
def new(name: str, extension: Path, diff: Path | None, as_json: bool) -> None:
    """Start an overlay, with its test, in overlays/NAME."""
    from patcher.starter import start_overlay

    with console(as_json) as out:
        folder, files = start_overlay(name, extension, diff)
        out.result.update(folder=str(folder), files=list(map(str, files)))
        out.phase("New", str(folder))
        for path in files:
            out.item("wrote", str(path), "green")
        quoted = shlex.quote(str(folder))
        out.conclude(f"Test it:  python -m pytest {quoted}")
        out.conclude(f"Apply it: patcher apply --root DIR --with {quoted}")


def _has_own_vllm() -> bool:
    try:
        return bool(detect(Directory(Path("/"))).installations)
    except DoesNotFit:
        return False


def _entry(catalog: "Catalog", name: str, prospects: list["Prospect"]) -> dict[str, Any]:
    states = [
        {key: getattr(prospect, key) for key in ("installation", "state", "reason", "if_asked")}
        for prospect in prospects
        if prospect.overlay == name
    ]
    entry = {"name": name, **dict.fromkeys(("source", "path", "summary", "package", "error"))}
    if name in catalog:  # Or else only the tree's receipt knows it.
        path, source = catalog.origin(name)
        entry |= {"source": source, "path": str(path)}
        try:
            entry |= {"summary": catalog[name].summary, "package": catalog[name].package}
        except BadInput as error:
            entry["error"] = error.message
    return {**entry, "states": states}


def _show(out: Console, entries: list[dict[str, Any]]) -> None:
    out.result["overlays"] = entries
    for source in sorted(dict.fromkeys(e["source"] for e in entries), key=lambda s: s != BUILT_IN):
        out.phase("From", source or "the receipt alone")
        for entry in (entry for entry in entries if entry["source"] == source):
            title = ": ".join(filter(None, (entry["name"], entry["summary"])))
            if not entry["states"]:
                out.line(": ".join(filter(None, (title, entry["error"]))))
            for found in entry["states"]:
                place = f" ({found['installation']})" if len(entry["states"]) > 1 else ""
                out.item(found["state"].ljust(_WIDTH), title + place, _COLOURS.get(found["state"]))
                asked = found["if_asked"] and f"if asked for: {found['if_asked']}"
                for line in f"{asked or ''}\n{found['reason']}".strip().splitlines():
                    out.item(" " * _WIDTH, textwrap.indent(line, "  "))
