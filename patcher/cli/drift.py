"""The steps of `detect --against`."""

import contextlib
from collections import Counter
from collections.abc import Sequence

from patcher.cli.common import Console
from patcher.cli.phases import show_detect
from patcher.cli.sources import Source
from patcher.errors import CheckFailed, PatcherError
from patcher.patching.drift import Difference, Drift, FileDrift, Side, compare, read_side
from patcher.targets import Target

_MOST_FILES = 12  # Of one package or folder. --json has them all.
_TURNS = {
    "mismatches": ("mismatch", "newly mismatches", "red"),
    "lost": ("lost", "would no longer be applied", "red"),
    "still mismatches": ("mismatch", "fits neither tree", "yellow"),
    "needless": ("needless", "becomes needless", "green"),
    "applies": ("applies", "newly applies", "green"),
    "other": ("overlay", "is {after}", None),
}


def show_drift(
    out: Console,
    sources: tuple[Source, Source],
    target: Target | None,
    extra: Sequence[str],
    without: Sequence[str],
) -> None:
    """Raises CheckFailed, after the report, if the move would cost an overlay."""
    with contextlib.ExitStack() as stack:
        sides, results = [], (out.result, out.result.setdefault("against", {}))
        for source, result in zip(sources, results, strict=True):
            with out.collecting(result):
                try:
                    files = stack.enter_context(source.files(out))
                    sides.append(read_side(files, target, extra, without))
                except PatcherError as error:
                    error.message = f"{source}: {error.message}"
                    raise
                _show_side(out, sides[-1])
        drift = compare(*sides)
    out.result["drift"] = {
        key: [item._asdict() for item in items] for key, items in drift._asdict().items()
    }
    out.phase("Drift", "from {} to {}".format(*sources))
    _show(out, drift)
    if drift.setbacks:
        raise CheckFailed(
            f"The move would cost these overlays: {', '.join(drift.setbacks)}",
            "Adapt them before you move, or leave them out with --without NAME.",
        )
    out.conclude(_summary(drift), "yellow" if drift.overlays or drift.files else "green")


def _show_side(out: Console, side: Side) -> None:
    show_detect(out, side.facts)
    out.result["not_compared"] = side.unselected
    if side.facts["patched"]:
        out.item("patched", "so the vendor's saved originals are compared")
    if side.unselected:
        names = ", ".join(side.unselected)
        out.item("not compared", f"{names}: in its patch, but not given with --with", "yellow")


def _show(out: Console, drift: Drift) -> None:
    for version in drift.versions:
        out.item("version", _in_words(version))
    for ability in drift.abilities:
        out.item("ability", _in_words(ability))
    for trap in drift.traps:
        if trap.change == "added":
            out.item("new trap", f"{trap.name}: {trap.effect}", "yellow")
    if gone := [trap.name for trap in drift.traps if trap.change == "removed"]:
        out.item("traps", f"not found there: {', '.join(gone)}")
    _show_files(out, drift.files)
    for turn, (label, words, colour) in _TURNS.items():
        for overlay in (found for found in drift.overlays if found.change == turn):
            first, *rest = overlay.reason.split("\n")
            said = words.format(after=overlay.after)
            out.item(label, f"{overlay.name} {said}{first and ': '}{first}", colour)
            for line in rest:
                out.item("", line)


def _show_files(out: Console, files: list[FileDrift]) -> None:
    counts: Counter[str] = Counter()
    for file in files:
        package = file.name.partition("/")[0]
        counts[package] += file.kind == "sealed"
        if file.kind != "sealed" or counts[package] <= _MOST_FILES:
            out.item(file.kind, f"{file.change}: {file.name}", "yellow")
    for package, count in counts.items():
        if count > _MOST_FILES:
            out.item(
                "sealed", f"and {count - _MOST_FILES} more in {package}/; see --json", "yellow"
            )


def _in_words(difference: Difference) -> str:
    name, before, after = difference
    if isinstance(before, list) and isinstance(after, list):
        signed = [f"+{item}" for item in after if item not in before]
        signed += [f"-{item}" for item in before if item not in after]
        return f"{name}: {', '.join(signed)}"
    words = {None: "none", True: "yes", False: "no"}
    old, new = (words[v] if v is None or isinstance(v, bool) else v for v in (before, after))
    return f"{name}: {old} -> {new}"


def _summary(drift: Drift) -> str:
    if not any(drift):
        return "No drift in overlays, protected files, versions, abilities or traps."
    count = len(drift.files)
    files = f"{count or 'No'} protected file{'s' * (count != 1)} differ{'s' * (count == 1)}"
    return f"No overlay newly mismatches. {files}."
