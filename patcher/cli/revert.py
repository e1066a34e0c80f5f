from pathlib import Path

import click

from patcher.cli.common import console, json_option, root_option
from patcher.cli.phases import show_init
from patcher.patching.history import History
from patcher.patching.init import init


@click.command("revert")
@root_option
@click.option("--force", is_flag=True, help="Discard later edits to patched files.")
@json_option
def command(root: Path, force: bool, as_json: bool) -> None:
    """Undo the patch: restore every byte, mode and time."""
    with console(as_json) as out, init(root, writing=True) as run:
        show_init(out, run)
        history = History(run.root)
        out.result["changed"] = changed = history.revert(force=force)
        out.result["kept"] = kept = history.strangers()
        if history.receipt is None:
            out.conclude("Nothing to revert: this tree is not patched.")
            return
        out.phase("Revert", f"{len(changed)} files restored or removed")
        for path in kept:
            out.item("kept", f"{path}, which is not ours", "yellow")
        out.conclude("The patch is undone.", "green")
