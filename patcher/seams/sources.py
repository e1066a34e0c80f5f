"""The modules of one installation, each read when it is first needed."""

import re

from patcher.errors import DoesNotFit
from patcher.seams.values import Scope, Source
from patcher.syntax.source import parse
from patcher.tree.installation import Installation
from patcher.tree.modules import Missing, Unknowable


class Sources:
    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self._scopes: dict[str, Scope | None] = {}

    def scope(self, module: str) -> Scope | None:
        """None if it is absent, compiled or broken. The checks of imports and syntax tell those."""
        if module not in self._scopes:
            self._scopes[module] = self._read(module)
        return self._scopes[module]

    def of_the_tree(self) -> list[Scope]:
        """The modules that have been read so far, without our payloads."""
        return [scope for scope in self._scopes.values() if scope and not scope.source.is_ours]

    def sets_from_outside(self, attribute: str) -> bool:
        """Whether any of them gives such an attribute to an object other than `self`."""
        word = re.escape(attribute.encode())
        pattern = re.compile(rb"(?<!\bself)\.%b\s*=[^=]|setattr\([^,]+,\s*.%b\b" % (word, word))
        return any(pattern.search(scope.source.text) for scope in self.of_the_tree())

    def _read(self, module: str) -> Scope | None:
        modules = self._installation.modules
        try:
            source = Source(module, modules.path(module), modules.source(module))
            tree = parse(source.text, source.path)
        except (Missing, Unknowable, DoesNotFit):
            return None
        return Scope(source, tree) if source.path.endswith(".py") else None
