"""What Tab offers for each kind of value."""

from collections.abc import Callable, Iterable
from functools import partial

import click
from click.shell_completion import CompletionItem

from patcher import extensions
from patcher.errors import PatcherError

_Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def _or_paths(names: Callable[[], Iterable[str]]) -> _Completer:
    """The names that fit, or else the shell's own paths: bash can't offer both at once."""

    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
        try:
            with extensions.including(context.params.get("extension_folders") or ()):
                fitting = sorted(name for name in names() if name.startswith(typed.lower()))
        except (PatcherError, OSError):  # The command will say what is wrong; a prompt can't.
            fitting = []
        return [CompletionItem(name) for name in fitting] or [CompletionItem(typed, type="file")]

    return complete


paths = _or_paths(tuple)
overlays = _or_paths(partial(extensions.find, extensions.OVERLAYS))
recipes = _or_paths(partial(extensions.find, extensions.RECIPES))
suites = _or_paths(partial(extensions.find, extensions.SUITES))
plans = _or_paths(partial(extensions.find, extensions.PLANS))


@_or_paths
def targets() -> Iterable[str]:
    from patcher.targets import all_targets

    return all_targets()
