"""What an overlay.py declares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from patcher.edits import Change
from patcher.tree.installation import Installation

Edits = Mapping[str, Sequence[Change]]  # By the file's path within the package.
_T = TypeVar("_T")
# A value, or a function that chooses one for a tree.
ByTree: TypeAlias = _T | Callable[[Installation], _T]


class Needless(Exception):
    """The tree can do this already. The message says how that shows."""


class Skipped(Exception):
    """The tree lacks something that the overlay builds on. The message says what."""


class Unfit(Exception):
    """The tree needs the overlay but can't take it, so the run stops. The message says why."""


@dataclass(frozen=True, kw_only=True)
class Overlay:
    """An overlay is named after its folder, whose `payload/` becomes `PACKAGE/_overlays/NAME/`."""

    summary: str
    package: str = "vllm"
    # A function may choose edits by what the tree has, or raise Needless, Skipped or Unfit.
    edits: ByTree[Edits] = field(default_factory=dict)
    on_request: ByTree[Edits] | None = None  # In the place of `edits`, when asked for by --with.
    payload: ByTree[Sequence[str]] = ("*",)  # Patterns for the files of `payload/` that it gets.
    requires: ByTree[Sequence[str]] = ()
    builds_on: Sequence[str] = ()  # Like `requires`, but --without one of them skips this too.
    extends: Sequence[str] = ()  # Overlays that this one needs, but doesn't bring along.
    overridden_by: Sequence[str] = ()  # Overlays that take this one's place when asked for.
    payloads_of: Sequence[str] = ()  # Other overlays whose payload this package gets too.
    # Traps besides the one in its own folder. Where none is present, the overlay is needless.
    mends: Sequence[str] = ()
    # Names what the tree has that does this job. Then the overlay is applied only on request.
    yields_to: Callable[[Installation], str] | None = None
    remark: ByTree[str] = ""  # Reported in the place of the summary, unless it was asked for.
    guarded: Sequence[str] = ()  # The guarded files that it edits.
