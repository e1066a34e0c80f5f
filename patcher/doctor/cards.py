"""Run a task on each card, and tell a card's own faults from those that all cards share."""

from collections.abc import Mapping, Sequence

from patcher.doctor.rounds import START, VISIBLE, Job, Journal, Outcome, Probe, planned

# A card that can't do these is of no use, whatever the others do.
_VITAL = (START, "opening", "a small matmul")
Journals = Mapping[str, Journal]  # By card.


def check_cards(probe: Probe, cards: Sequence[str]) -> Journals:
    """All at once, and again alone if several hang: one may hold up the others in the driver."""
    journals = try_cards(probe, cards, "checks", at_once=True)
    hung = [c for c in cards if (fault := own_fault(c, journals)) and fault.status == "hung"]
    return {**journals, **try_cards(probe, hung if hung[1:] else [], "checks", at_once=False)}


def try_cards(
    probe: Probe, cards: Sequence[str], task: str, *, at_once: bool, **arguments: object
) -> Journals:
    """A step that ends every card's process is not the cards' fault, so they go on without it."""
    journals: dict[str, Journal] = {card: {} for card in cards}
    waiting, tried = list(cards), dict.fromkeys(cards, 0)
    while waiting:
        tried.update((card, len(journals[card])) for card in waiting)
        for group in [waiting] if at_once else [[card] for card in waiting]:
            jobs = [Job(task, {VISIBLE: card}, arguments, list(journals[card])) for card in group]
            for card, journal in zip(group, probe.run(jobs), strict=True):
                journals[card].update(journal)
        waiting = [
            card
            for card, journal in journals.items()
            if len(journal) > tried[card]  # Or another process would get no further.
            and not own_fault(card, journals)
            and planned(journal).keys() - journal.keys()
        ]
    return journals


def own_fault(card: str, journals: Journals) -> Outcome | None:
    """The first failure that is this card's own."""
    for outcome in journals[card].values():
        if outcome.passed:
            continue
        if outcome.step in _VITAL or outcome.status == "unkillable":
            return outcome
        tries = [journal[outcome.step] for journal in journals.values() if outcome.step in journal]
        passes = sum(one.passed for one in tries)
        # A kernel that fails on most cards is unsteady itself, and the model can do without it.
        is_optional = planned(journals[card])[outcome.step]
        if passes >= (len(tries) / 2 if is_optional else 1):
            return outcome
    return None


def shared_faults(journals: Journals) -> list[Outcome]:
    """One failure of each step that failed on a card with no fault of its own."""
    sound = (journal for card, journal in journals.items() if not own_fault(card, journals))
    failures = {one.step: one for journal in sound for one in journal.values() if not one.passed}
    return list(failures.values())
