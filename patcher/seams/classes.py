"""A class's ancestors, and what they say of the attributes and the constructor that it has."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from patcher.seams import library
from patcher.seams.bindings import attributes_of, decorator_names, names_of
from patcher.seams.signatures import of_fields
from patcher.seams.values import Class, Library, Scope, Value, Values

_DYNAMIC = re.compile(rb"def __getattr|setattr\(\s*self|self\.__dict__|vars\(self\)|__slots__")


@dataclass
class Hierarchy:
    evaluate: Callable[[ast.expr, Scope], Values]
    _ancestors: dict[Class, list[Value]] = field(default_factory=dict)

    def ancestors(self, cls: Class) -> list[Value]:
        """The class and its bases, in the order in which an attribute is sought."""
        if cls not in self._ancestors:
            self._ancestors[cls] = [cls]
            inherited = [
                ancestor
                for base in self._bases(cls)
                for ancestor in (self.ancestors(base) if isinstance(base, Class) else [base])
            ]
            # A base that several share comes after them all.
            self._ancestors[cls] = [cls, *reversed(dict.fromkeys(reversed(inherited)))]
        return self._ancestors[cls]

    def classes(self, cls: Class) -> list[Class]:
        return [ancestor for ancestor in self.ancestors(cls) if isinstance(ancestor, Class)]

    def from_the_tree(self, cls: Class) -> list[Class]:
        return [each for each in self.classes(cls) if not each.body.source.is_ours]

    def may_have(self, cls: Class, name: str) -> bool:
        """Whether an instance could have an attribute that no class's source shows."""
        if self.library_bases(cls) & library.INTERFACES:
            return True  # The object is then of some subclass.
        for ancestor in self.ancestors(cls):
            if isinstance(ancestor, Class):
                if _makes_attributes(ancestor):
                    return True
            elif not isinstance(ancestor, Library) or name.startswith(
                library.PLAIN_BASES.get(library.last_word(ancestor), "")
            ):
                return True
        return name.startswith("__")

    def is_closed(self, cls: Class) -> bool:
        """pydantic and msgspec let nobody add an attribute."""
        return any(self.library_bases(each) & library.CLOSED for each in self.classes(cls))

    def library_bases(self, cls: Class) -> set[str]:
        return {library.last_word(base) for base in self._bases(cls) if isinstance(base, Library)}

    def constructor(self, cls: Class) -> Class | ast.arguments | None:
        """The class whose `__init__` makes it, or a record's fields. None: a library's."""
        is_record = any(self.library_bases(each) & library.RECORDS for each in self.classes(cls))
        for ancestor in self.ancestors(cls):
            if not isinstance(ancestor, Class) or "__new__" in names_of(ancestor.node):
                return None
            if "__init__" in names_of(ancestor.node):
                return ancestor
            if is_record or "dataclass" in decorator_names(ancestor.node):
                return of_fields(dict(self._fields(ancestor)))
        return None

    def _bases(self, cls: Class) -> list[Value]:
        assert cls.body.parent
        return [base for node in cls.node.bases for base in self.evaluate(node, cls.body.parent)]

    def _fields(self, cls: Class) -> Iterator[tuple[str, bool]]:
        for ancestor in reversed(self.classes(cls)):
            for statement in ancestor.node.body:
                match statement:
                    case ast.AnnAssign(ast.Name(name), annotation, default):
                        if "ClassVar" not in ast.unparse(annotation):
                            yield name, default is not None


def defines(cls: Class, name: str) -> bool:
    return name in names_of(cls.node) or name in attributes_of(cls.node)


def _makes_attributes(cls: Class) -> bool:
    lines = cls.body.source.lines[cls.node.lineno - 1 : cls.node.end_lineno]
    return bool(_DYNAMIC.search(b"".join(lines)))
