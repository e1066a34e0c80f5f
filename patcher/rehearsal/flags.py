"""Split a server's arguments into flags. As in vLLM, _ and - are alike in a flag's name."""

from collections.abc import Iterator, Sequence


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
