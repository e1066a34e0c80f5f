"""What Tab offers for each kind of value. Each imports only what lists its own names."""

from collections.abc import Callable, Iterable

import click
from click.shell_completion import CompletionItem

from patcher.errors import PatcherError

_Completer = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]


def _or_paths(names: Callable[[], Iterable[str]]) -> _Completer:
    """The names that fit, or else the shell's own paths: bash can't offer both at once."""

    def complete(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
        try:
            fitting = sorted(name for name in names() if name.startswith(typed.lower()))
        except (PatcherError, OSError):  # The command will say what is wrong; a prompt can't.
            fitting = []
        return [CompletionItem(name) for name in fitting] or [CompletionItem(typed, type="file")]

    return complete


@_or_paths
def paths() -> Iterable[str]:
    return ()


@_or_paths
def targets() -> Iterable[str]:
    from patcher.targets import all_targets

    return all_targets()


@_or_paths
def overlays() -> Iterable[str]:
    from patcher.resources import data_folder

    return (p.parent.name.replace("_", "-") for p in data_folder("overlays").glob("*/overlay.py"))


@_or_paths
def recipes() -> Iterable[str]:
    from patcher.image.recipe_file import built_in_recipes

    return built_in_recipes()


@_or_paths
def suites() -> Iterable[str]:
    from patcher.serving.smoke.loading import shipped_suites

    return shipped_suites()


@_or_paths
def plans() -> Iterable[str]:
    from patcher.serving.sweep.loading import shipped_plans

    return shipped_plans()
