"""A shell's variables, and the expansion of words that use them."""

import re
from collections.abc import Iterable, Mapping

from patcher.launch.command import MAX_BYTES, gap, has_gap
from patcher.launch.words import ASSIGNMENT, Part, Scanner, Word

_REFERENCE = re.compile(r"([A-Za-z_]\w*|\d+|[@*])(\[[@*]\])?(?:(:?)([-=?+])(.*))?", re.S)
# Marks that survive until a word is split: where it breaks, and that it counts though empty.
_BREAK, _QUOTED = "\x1f", "\x1e"
_MAX_EXPANDED = 16 * MAX_BYTES


class TooLarge(Exception):
    def __init__(self) -> None:
        super().__init__(f"it expands to more than the limit of {_MAX_EXPANDED >> 20} MiB")


class Variables:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.values = {name: [value] for name, value in environment.items()}  # Arrays hold more.
        self.exported = {*environment, "PYTHONPATH"}  # The image exports that one.
        self.assumed: list[str] = []
        self._expanded = 0

    def environment(self) -> dict[str, str]:
        return {name: self.text(name) for name in self.exported if name in self.values}

    def text(self, name: str) -> str:
        return "".join(self._lookup(name)[:1])

    def assign(self, word: Word) -> str | None:
        """Carry out `NAME=value`, and give the name. None if the word is no assignment."""
        found = ASSIGNMENT.match(word.raw)
        if not found:
            return None
        name, adds = found.groups()
        if word.items is not None:
            self.values[name] = (self.values.get(name, []) if adds else []) + self.split(word.items)
        else:
            value = self._joined(word.parts)[found.end() :]
            self.values[name] = ["".join(self.values.get(name, [])[:1] if adds else []) + value]
        return name

    def forget_changes(self, before: Mapping[str, list[str]]) -> None:
        """What a branch has set may or may not hold after it."""
        self.spend(len(self.values))
        for name in {*before, *self.values}:
            if before.get(name) != self.values.get(name):
                self.values[name] = [gap(f"${name}")]

    def split(self, words: Iterable[Word]) -> list[str]:
        texts = ("".join(map(self._marked, word.parts)) for word in words)
        return [item.replace(_QUOTED, "") for text in texts for item in text.split(_BREAK) if item]

    def spend(self, size: int) -> None:
        """A few lines that each double a variable would otherwise fill the memory."""
        self._expanded += size
        if self._expanded > _MAX_EXPANDED:
            raise TooLarge

    def _joined(self, parts: Iterable[Part]) -> str:
        return "".join(" ".join(self._expand(p.text)) if p.expands else p.text for p in parts)

    def _marked(self, part: Part) -> str:
        items = self._expand(part.text) if part.expands else [part.text]
        if part.quoted:
            return _BREAK.join(_QUOTED + item for item in items)
        return re.sub(r"[ \t\n]+", _BREAK, " ".join(items)) if part.expands else part.text

    def _expand(self, reference: str) -> list[str]:
        found = _REFERENCE.fullmatch(reference)
        if not found:  # What it holds is left out, since that may be a secret.
            return [gap("$(...)" if reference == "(" else "${...}")]
        name, every, colon, operator, other = found.groups()
        items = self._lookup(name) if every or name in "@*" else [self.text(name)]
        items = [" ".join(items)] if "*" in (every or name) else items
        is_empty = bool(colon) and not any(items)
        if operator in ("-", "=") and (is_empty or name not in self.values):
            self.assumed += [] if is_empty else [name]
            items = [self._joined(Scanner(other).parts())]
            if operator == "=":
                self.values[name] = items
        elif operator == "+" and not any(map(has_gap, items)):
            items = [] if is_empty else [self._joined(Scanner(other).parts())]
        self.spend(sum(len(item) + 1 for item in items))
        return items

    def _lookup(self, name: str) -> list[str]:
        return self.values.get(name, [gap(f"${name}")])
