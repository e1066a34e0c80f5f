"""The options and the console that commands share."""

import contextlib
import functools
import json
import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from patcher import extensions
from patcher.errors import PatcherError, Unavailable

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

PATH = click.Path(path_type=Path)
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def stacked(*options: Decorator) -> Decorator:
    """Several options as one decorator."""
    return lambda command: functools.reduce(lambda inner, add: add(inner), options[::-1], command)


root_option = click.option(
    "--root",
    type=PATH,
    default="/",
    show_default=True,
    metavar="DIR",
    help="The top of the image's filesystem. Links resolve inside it.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Write JSON to stdout, and the rest to stderr."
)
device_option = click.option(
    "--device",
    type=click.Choice(["cpu", "cuda"], case_sensitive=False),
    default="cpu",
    show_default=True,
    help="Where the stand-in kernels run. cuda needs --python.",
)
python_option = click.option(
    "--python", type=FILE, help="Your own interpreter, in place of the cached one."
)
engine_option = click.option(
    "--engine",
    type=click.Choice(["rehearsed", "scripted"], case_sensitive=False),
    help="Behind a rehearsed server. Default: the tree's own where stand-in kernels can run it.",
)


def extension_option(command: Callable[..., None]) -> Callable[..., None]:
    @click.option(
        "--extension",
        "extension_folders",
        multiple=True,
        type=click.Path(file_okay=False, resolve_path=True),
        metavar="DIR",
        help=f"A folder of your own overlays/, targets/ and images/. Also {extensions.VARIABLE}.",
    )
    @functools.wraps(command)
    def extended(*arguments: Any, extension_folders: tuple[str, ...], **options: Any) -> None:
        if any(os.pathsep in folder for folder in extension_folders):
            raise click.UsageError(f"The path of an --extension can't hold {os.pathsep!r}")
        with extensions.including(extension_folders):
            command(*arguments, **options)

    return extended


_MARGIN = 8


class Console:
    def __init__(self, *, to_stderr: bool, silent: bool = False) -> None:
        self._to_stderr, self._silent = to_stderr, silent
        self.result: dict[str, Any] = {}  # What --json writes, also after an error.

    @contextlib.contextmanager
    def collecting(self, result: dict[str, Any]) -> Iterator[None]:
        """Within the block, put the keys for --json into `result`."""
        whole, self.result = self.result, result
        try:
            yield
        finally:
            self.result = whole

    def phase(self, name: str, text: str) -> None:
        self._echo(click.style(name.ljust(_MARGIN), bold=True) + text)

    def line(self, text: str, colour: str | None = None) -> None:
        self._echo(" " * _MARGIN + click.style(text, fg=colour))

    def item(self, label: str, text: str, colour: str | None = None) -> None:
        self._echo(" " * _MARGIN + click.style(label.ljust(12), fg=colour) + " " + text)

    def conclude(self, text: str, colour: str | None = None) -> None:
        self._echo(click.style(text, fg=colour, bold=True))

    def fail(self, error: PatcherError | OSError) -> int:
        """Print the error and note it for --json. Returns its exit status."""
        if isinstance(error, OSError):
            place = f"{error.filename}: " if error.filename else ""
            error = Unavailable(f"{place}{error.strerror or error}")
        self.result["error"] = {"message": error.message, "hint": error.hint}
        click.echo(click.style("Error: ", fg="red", bold=True) + error.message, err=True)
        if error.hint:
            click.echo(error.hint, err=True)
        return error.status

    def as_json(self) -> dict[str, Any]:
        return {"ok": "error" not in self.result, **self.result}

    def _echo(self, text: str) -> None:
        if not self._silent:
            click.echo(text.encode(errors="backslashreplace").decode(), err=self._to_stderr)


@contextlib.contextmanager
def console(as_json: bool = False, *, stdout_is_taken: bool = False) -> Iterator[Console]:
    """Run a command's body, and turn an error into its message and exit status."""
    out = Console(to_stderr=as_json or stdout_is_taken)
    status = 0
    try:
        yield out
    except BrokenPipeError:
        raise  # click exits quietly on a broken pipe.
    except (PatcherError, OSError) as error:
        status = out.fail(error)
    if as_json:
        click.echo(json.dumps(out.as_json(), indent=2))
    if status:
        raise click.exceptions.Exit(status)


@contextlib.contextmanager
def terminable() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C, so that what we have started is stopped first."""
    wanted = (signal.SIGTERM, signal.SIGHUP)
    numbers = [n for n in wanted if signal.getsignal(n) != signal.SIG_IGN]  # nohup ignores SIGHUP.
    previous = [signal.signal(number, signal.default_int_handler) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, previous, strict=True):
            signal.signal(number, handler)
