"""What a patch has changed: each check on the tree as it was, and as it is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from patcher.errors import CheckFailed
from patcher.smoke.logs import ERRORS
from patcher.smoke.results import Result, require_success

_VARYING = re.compile(r"(?<!HTTP )\b\w*\d\w*")


@dataclass
class Comparison:
    before: list[Result] = field(default_factory=list)
    cause: list[str] = field(default_factory=list)  # From the old tree's log, if it didn't start.
    fixed: list[str] = field(default_factory=list)
    still_failing: list[str] = field(default_factory=list)
    failing_differently: list[str] = field(default_factory=list)  # Some of `still_failing`.
    broken: list[str] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)  # Failing, and not run before.


def compare(before: Sequence[Result], now: Sequence[Result]) -> Comparison:
    found, earlier = Comparison(list(before)), {result.name: result for result in before}
    never_started = list(earlier) == ["start"]
    for new in now:
        old = earlier.get(new.name)
        if new.name == "start":  # `start` has a result only if it failed, and is never excused.
            (found.not_compared if old else found.broken).append(new.name)
        elif new.has_passed:
            if never_started or (old and (old.status == "failed" or old.was_refused)):
                found.fixed.append(new.name)
        elif new.status != "failed":
            if new.was_refused and old and old.has_passed:
                found.broken.append(new.name)
        elif old is None or old.status == "not run":
            found.not_compared.append(new.name)
        elif old.status != "failed":
            found.broken.append(new.name)
        else:
            found.still_failing.append(new.name)
            if _symptom(old) != _symptom(new):
                found.failing_differently.append(new.name)
    return found


def require_no_worse(found: Comparison, now: Sequence[Result]) -> None:
    if found.broken:
        raise CheckFailed(
            f"The smoke test failed: {', '.join(found.broken)}, which the patch has broken",
            "`patcher revert` gives back the tree as it was.",
        )
    rest = [result for result in now if result.name not in found.still_failing]
    if found.still_failing and not any(it.has_passed and it.name != ERRORS for it in rest):
        raise CheckFailed(
            f"The smoke test failed: {', '.join(found.still_failing)}, as before the patch",
            "No check passes on either tree, so the comparison shows nothing.",
        )
    require_success(rest)


def _symptom(result: Result) -> str:
    """A failure without its ids, ports, counts and tail, which differ from run to run."""
    expected, came = (_VARYING.sub("#", text) for text in (result.expected, result.came))
    return f"{expected}\n{came[:60]}"
