"""Read and edit a server's arguments. As in vLLM, _ and - are alike in a flag's name."""

from collections.abc import Collection, Iterator, Sequence


def groups(words: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each flag's name, and the flag with its values. What comes before any flag has no name."""
    name, group = "", list[str]()
    for word in words:
        if word.startswith("-") and word.lstrip("-")[:1].isalpha():
            yield name, group
            name, group = word.partition("=")[0].replace("_", "-"), []
        group.append(word)
    yield name, group


def values_in(group: list[str]) -> list[str]:
    _, equals, joined = "".join(group[:1]).partition("=")
    return [joined] if equals else group[1:]


def values_of(words: Sequence[str], flag: str) -> list[str] | None:
    """The values that a flag was last given, or None if the flag is absent."""
    return [None, *mentions(words, flag)][-1]


def mentions(words: Sequence[str], flag: str) -> Iterator[list[str]]:
    """The values that a flag was given, each time that it occurs."""
    for name, group in groups(words):
        if name == flag:
            yield values_in(group)


def value_of(words: Sequence[str], flag: str) -> str | None:
    return next(iter(values_of(words, flag) or ()), None)


def without(words: Sequence[str], flags: Collection[str]) -> list[str]:
    unwanted = {flag.replace("_", "-") for flag in flags}
    return [word for name, group in groups(words) if name not in unwanted for word in group]
