"""The command line: one module for each command, holding its options and its printing."""

import gc
import importlib

import click

from patcher import __version__

_COMMANDS = (
    *("detect", "apply", "verify", "revert", "image"),
    *("sandbox", "rehearse", "parse", "smoke", "sweep", "score", "replay"),
)


class _Commands(click.Group):
    """Loads only the command that is run, so that none pays for another's libraries."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="patcher")
def main() -> None:
    """Patch a vendor's vLLM for Qwen3.5 and 3.6, prove the result, and undo it."""
    # Syntax trees are many small objects without cycles. Searching them took a third of a run.
    gc.set_threshold(200_000)
