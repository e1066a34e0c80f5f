"""Read and edit a server's arguments. As in vLLM, _ and - are alike in a flag's name."""

from collections.abc import Collection, Iterator, Sequence

from patcher.rehearsal.flags import groups, values_in


def values_of(words: Sequence[str], flag: str) -> list[str] | None:
    """Those of its last mention. None if there is none."""
    return [None, *mentions(words, flag)][-1]


def mentions(words: Sequence[str], flag: str) -> Iterator[list[str]]:
    """The values of each."""
    for name, group in groups(words):
        if name == flag:
            yield values_in(group)


def value_of(words: Sequence[str], flag: str) -> str | None:
    return next(iter(values_of(words, flag) or ()), None)


def without(words: Sequence[str], flags: Collection[str]) -> list[str]:
    unwanted = {flag.replace("_", "-") for flag in flags}
    return [word for name, group in groups(words) if name not in unwanted for word in group]
