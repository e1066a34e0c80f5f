"""Give each operation its form: the one that the user pinned, or else the fastest that is right.

All ranks try the same form at the same time, and decide from the same results.
"""

from __future__ import annotations

import os
import time

from vllm.distributed import get_tp_group
from vllm.logger import init_logger

from .collectives import broadcast, from_every_rank
from .forms import OPERATIONS, Examples, Operation
from .trial import Result, Trial
from .verdicts import Verdicts

logger = init_logger(__name__)

_VARIABLE = "PATCHER_FORMS"
_DOCTOR = "Check the cards with `patcher doctor`, and that no other program is using them."
_SECONDS = 45  # No trial begins after this, so that all have ended within a minute.


def pinned_forms() -> dict[str, str]:
    """Read a list such as `likely,prefill_attention=flash`. Later entries win."""
    pins: dict[str, str] = {}
    for entry in filter(None, "".join(os.environ.get(_VARIABLE, "").lower().split()).split(",")):
        name, _, form = entry.partition("=")
        if entry == "plain":
            pins = dict.fromkeys(OPERATIONS, "plain")
        elif entry == "likely":
            pins = {one.name: one.likely for one in OPERATIONS.values()}
        elif name not in OPERATIONS:
            raise ValueError(
                f"{_VARIABLE} has {entry!r}. Expected plain, likely or OPERATION=FORM, "
                f"where the operations are {', '.join(OPERATIONS)}."
            )
        elif form not in (forms := OPERATIONS[name].forms):
            raise ValueError(
                f"{_VARIABLE} has {entry!r}, but {name}'s forms are {', '.join(forms)}."
            )
        else:
            pins[name] = form
    return pins


def choose_forms(pins: dict[str, str], examples: Examples) -> None:
    pins = broadcast(pins)
    for name, operation in OPERATIONS.items():
        operation.use(pins.get(name, "plain"))
    if unpinned := [one for name, one in OPERATIONS.items() if name not in pins]:
        _choose(unpinned, examples)
    chosen = ",".join(f"{name}={one.form_name}" for name, one in OPERATIONS.items())
    _log("Qwen3.5 uses these forms, which you can pin: %s=%s", _VARIABLE, chosen)


def _choose(operations: list[Operation], examples: Examples) -> None:
    start, verdicts = time.monotonic(), Verdicts(examples, is_writer=_is_first_rank())
    verdicts.forms, verdicts.fatal = broadcast((verdicts.forms, verdicts.fatal))
    for operation in operations:
        if verdicts.forms.get(operation.name) not in operation.forms:
            if broadcast(time.monotonic() - start > _SECONDS):
                _warn("There is no time left to try %s, so it stays plain.", operation.name)
                continue
            verdicts.forms[operation.name] = _best_form(operation, examples, verdicts)
            verdicts.save()
        operation.use(verdicts.forms[operation.name])
    elapsed = time.monotonic() - start
    _log("Choosing forms took %.1f s. To try them anew, delete %s.", elapsed, verdicts.path)


def _best_form(operation: Operation, examples: Examples, verdicts: Verdicts) -> str:
    trial, seconds = Trial(operation, examples), {}
    for form in operation.forms:
        name = f"{operation.name}={form}"
        results = _try_everywhere(trial, form, name, verdicts)
        faults = [(rank, one.fault) for rank, one in enumerate(results) if one.fault]
        if faults and form == "plain":
            raise RuntimeError(f"On rank {faults[0][0]}, {name} {faults[0][1]}. {_DOCTOR}")
        if not trial.expected:  # This model has no use for the operation.
            return "plain"
        if faults:
            _warn("The form %s is not used: on rank %d it %s.", name, *faults[0])
        else:
            seconds[form] = max(one.seconds for one in results)  # The slowest rank sets the pace.
    times = ", ".join(f"{form} {1000 * taken:.3g} ms" for form, taken in seconds.items())
    _log("Tried %s: %s.", operation.name, times)
    return min(seconds, key=seconds.__getitem__)


def _try_everywhere(trial: Trial, form: str, name: str, verdicts: Verdicts) -> list[Result]:
    if form == "plain":  # There is nothing to fall back on, so it is never left out.
        return from_every_rank(trial.run(form))
    if name in verdicts.fatal:
        return [Result(fault="ended an earlier start")]
    with verdicts.trying(name):
        results: list[Result] = from_every_rank(trial.run(form))
        if any(one.is_card_lost for one in results):
            raise RuntimeError(f"The form {name} left a card unusable. Start the server again.")
    return results


def _is_first_rank() -> bool:
    return not get_tp_group().rank_in_group


def _log(message: str, *values: object) -> None:
    if _is_first_rank():
        logger.info(message, *values)


def _warn(message: str, *values: object) -> None:
    if _is_first_rank():
        logger.warning(message, *values)
