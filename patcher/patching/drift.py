"""What would change for a user who moves from one tree to another."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeVar

import msgspec

from patcher.patching.catalog import select
from patcher.patching.detect import System
from patcher.patching.history import History
from patcher.patching.outlook import STOPS_A_RUN, Prospect, State, outlook
from patcher.patching.survey import Facts, abilities_of, outline
from patcher.targets import Target
from patcher.traps.known import known_traps
from patcher.tree.filesystem import Filesystem
from patcher.tree.modules import PACKAGES

Turn = Literal["mismatches", "lost", "needless", "applies", "still mismatches", "other"]
Change = Literal["added", "removed", "changed"]

_WORKING: tuple[State, ...] = ("would apply", "already applied")
# Among several installations, the first of these states speaks for an overlay.
_GRAVITY: tuple[State, ...] = (*STOPS_A_RUN, "withheld", "skipped", *_WORKING, "needless")
_Key = TypeVar("_Key", bound=str | tuple[str, str])


class OverlayDrift(NamedTuple):
    name: str
    change: Turn
    before: State
    after: State
    reason: str  # For the state after.


class FileDrift(NamedTuple):
    name: str  # Within its site or its folder of kernels, which may have moved.
    kind: str  # kernel, sealed or guarded.
    change: Change


class Difference(NamedTuple):
    name: str
    before: object
    after: object


class TrapDrift(NamedTuple):
    name: str
    change: Change
    effect: str


@dataclass(frozen=True)
class Side:
    """One of the two trees, as its vendor made it."""

    system: System
    facts: Facts
    wanted: list[str]
    prospects: dict[str, Prospect]
    unselected: list[str]  # Overlays that its patch has, but this comparison was not given.


class Drift(NamedTuple):
    overlays: list[OverlayDrift]
    files: list[FileDrift]
    versions: list[Difference]
    abilities: list[Difference]
    traps: list[TrapDrift]

    @property
    def setbacks(self) -> list[str]:
        return [found.name for found in self.overlays if found.change in ("mismatches", "lost")]


def read_side(
    files: Filesystem, target: Target | None, extra: Sequence[str], without: Sequence[str]
) -> Side:
    history = History(files)
    system = history.vendor_system(target)
    selection = select(system.require_target(), extra, without)
    prospects: dict[str, Prospect] = {}
    for prospect in sorted(outlook(system, selection), key=_lightness):
        prospects.setdefault(prospect.overlay, prospect)
    applied = history.receipt.applied if history.receipt else set()
    judged = {name for name, found in prospects.items() if found.state != "not selected"}
    facts: Facts = outline(system) | {"patched": history.receipt is not None}
    return Side(
        system, facts, selection.wanted, prospects, sorted(applied - judged - selection.excluded)
    )


def compare(old: Side, new: Side) -> Drift:
    before, after = _traps(old.system), _traps(new.system)
    return Drift(
        list(_overlays(old, new)),
        list(_files(old.system, new.system)),
        _differences(_versions(old), _versions(new)),
        _differences(_abilities(old.system), _abilities(new.system)),
        [
            TrapDrift(name, change, (before | after)[name])
            for name, change in _changes(before, after)
        ],
    )


def _lightness(prospect: Prospect) -> int:
    return _GRAVITY.index(prospect.state) if prospect.state in _GRAVITY else len(_GRAVITY)


def _overlays(old: Side, new: Side) -> Iterator[OverlayDrift]:
    for name in sorted(old.prospects.keys() & new.prospects.keys()):
        before, after = old.prospects[name], new.prospects[name]
        if turn := _turn(before, after, name in old.wanted):
            reason = after.reason
            if after.state == "not selected":
                unwanted = f"the target {new.system.target.name} doesn't bring it"
                reason = unwanted if name in old.wanted else "no other overlay needs it there"
            yield OverlayDrift(name, turn, before.state, after.state, reason)


def _turn(before: Prospect, after: Prospect, was_wanted: bool) -> Turn | None:
    if after.state in STOPS_A_RUN:
        return "still mismatches" if before.state in STOPS_A_RUN else "mismatches"
    if after.state in _WORKING:
        return None if before.state in _WORKING else "applies"
    if after.state == before.state:
        return None
    if after.state == "needless" or (after.state == "not selected" and not was_wanted):
        return "needless"
    # An overlay that only served others, or whose package is absent, is no loss.
    had_it = was_wanted and before.state in (*_WORKING, "needless")
    return "lost" if had_it and after.installation else "other"


def _files(old: System, new: System) -> Iterator[FileDrift]:
    # Under two targets, a file that only one of them names has not come or gone.
    both = old.protect.joined(new.protect)
    before, after = (
        _hashes(replace(system, chosen=msgspec.structs.replace(system.target, protect=both)))
        for system in (old, new)
    )
    for (name, kind), change in _changes(before, after):
        yield FileDrift(name, kind, change)


def _hashes(system: System) -> dict[tuple[str, str], set[str | None]]:
    """By name and kind. Several installations may have a file of one name."""
    folders = [system.files.resolve(folder) for folder in system.kernel_places]
    folders += [posixpath.dirname(found.path) for found in system.installations]
    prefixes = sorted({folder.rstrip("/") + "/" for folder in folders}, key=len, reverse=True)
    kinds = dict.fromkeys(system.sealed, "sealed") | dict.fromkeys(system.guarded, "guarded")
    kinds |= dict.fromkeys(system.kernels, "kernel")
    found: dict[tuple[str, str], set[str | None]] = {}
    for path, kind in kinds.items():
        name = path.removeprefix(next(filter(path.startswith, prefixes), "/"))
        found.setdefault((name, kind), set()).add(system.files.digest(path))
    return found


def _versions(side: Side) -> Facts:
    facts = side.facts
    found = {"target": facts["target"], "python": not facts["python_assumed"] and facts["python"]}
    for package in PACKAGES:
        versions = {item.version or "unknown" for item in side.system.installed(package)}
        found[package] = ", ".join(sorted(versions))
    found |= {plugin.package: plugin.version or "unknown" for plugin in side.system.plugins}
    return {name: version for name, version in (found | facts["versions"]).items() if version}


def _abilities(system: System) -> Facts:
    """The abilities of the vLLM that Python finds first."""
    return abilities_of(system.installed("vllm")[0])


def _traps(system: System) -> dict[str, str]:
    """The effect of each trap that is present."""
    vllms = system.installed("vllm")
    return {
        name: trap.declared.effect
        for name, trap in known_traps().items()
        if any(map(trap.is_present, vllms))
    }


def _differences(before: Facts, after: Facts) -> list[Difference]:
    names = (name for name in before | after if before.get(name) != after.get(name))
    return [Difference(name, before.get(name), after.get(name)) for name in names]


def _changes(
    before: Mapping[_Key, object], after: Mapping[_Key, object]
) -> Iterator[tuple[_Key, Change]]:
    for key in sorted({*before, *after}):
        if before.get(key) != after.get(key):
            yield key, "added" if key not in before else "changed" if key in after else "removed"
