"""Start at each hook, then at whatever code of ours no hook has led to."""

import ast
import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from patcher.seams.bindings import decorator_names, names_of
from patcher.seams.callers import check_callers, scope_at
from patcher.seams.classes import defines
from patcher.seams.expressions import Expressions, Replacement
from patcher.seams.guards import adds_attribute
from patcher.seams.sources import Sources
from patcher.seams.values import (
    Arguments,
    Class,
    Function,
    Instance,
    Partial,
    Scope,
    Values,
    is_of_ours,
)
from patcher.seams.verdicts import Lack, Verdicts
from patcher.syntax.names import bound_by
from patcher.syntax.outline import Definition
from patcher.syntax.patterns import Match, Pattern, matches
from patcher.tree.installation import Installation


class Hook(NamedTuple):
    """Our code in one of the tree's modules."""

    overlay: str
    module: str
    pattern: Pattern


def check_seams(
    installation: Installation, hooks: Sequence[Hook], payloads: Mapping[str, str]
) -> Verdicts:
    """`installation` is patched. `payloads` has the overlay of each module that we added."""
    verdicts, sources = Verdicts(), Sources(installation)
    walk = _Walk(Expressions(sources, verdicts))
    placed = [
        (hook, module, match)
        for hook in hooks
        if (module := sources.scope(hook.module)) and isinstance(module.node, ast.Module)
        for match in hook.pattern.find(module.node)
    ]
    for hook, _, match in placed:
        verdicts.hook_nodes.update(
            node for part in _ours_of(hook, match) for node in ast.walk(part)
        )
    for hook, module, match in placed:
        with walk.blaming(hook.overlay, module):
            walk.hook(hook, module, match)

    ours = {scope: overlay for name, overlay in payloads.items() if (scope := sources.scope(name))}
    for scope, overlay in ours.items():
        if scope.source.imports_the_tree:
            with walk.blaming(overlay, scope):
                walk.code.run(scope)

    for node, lack in verdicts.lacks.items():
        if walk.is_supplied(lack, list(ours)):
            del verdicts.misfits[node]
    return verdicts


def _ours_of(hook: Hook, match: Match) -> list[ast.AST]:
    """The pattern of a decorator or of a table's entry matches much of the vendor's too."""
    wanted, found = hook.pattern.node, match.node
    if isinstance(wanted, Definition) and isinstance(found, Definition) and wanted.decorator_list:
        return [each for each in found.decorator_list if matches(wanted.decorator_list[-1], each)]
    return [] if isinstance(getattr(wanted, "value", None), ast.Dict) else [found]


class _Walk:
    def __init__(self, code: Expressions) -> None:
        self.code = code
        self._seen: set[object] = set()

    @contextlib.contextmanager
    def blaming(self, overlay: str, start: Scope) -> Iterator[None]:
        """Blame the overlay for misfits in the body, and in all code that the body leads to."""
        self.code.verdicts.overlay = overlay
        try:
            yield
            self._follow_up()
        except RecursionError:
            self.code.verdicts.given_up[start.source.path] = "its code is nested too deeply"

    def hook(self, hook: Hook, module: Scope, match: Match) -> None:
        code, (_, scope) = self.code, scope_at(self.code, module, match.statement.lineno)
        statement = match.statement
        for part in _ours_of(hook, match):
            self._require_names(part, statement, scope)
        if isinstance(statement, Definition) and statement not in code.verdicts.hook_nodes:
            self._decorated(statement, scope)
        elif isinstance(statement, ast.ImportFrom) and isinstance(hook.pattern.node, ast.stmt):
            for name in bound_by(hook.pattern.node):
                self._imported(name, scope)
        else:
            inner = (node for node in ast.walk(match.node) if isinstance(node, ast.stmt))
            for each in dict.fromkeys([statement, *inner]):
                code.run_statement(each, scope)

    def is_supplied(self, lack: Lack, payloads: list[Scope]) -> bool:
        """Whether the object may be of our subclass, or be given the attribute from outside."""
        hierarchy, name = self.code.hierarchy, lack.attribute
        owners = {owner.of for owner in lack.owners if isinstance(owner, Instance)}
        for ours in (met for met in self._seen if isinstance(met, Class)):
            classes = hierarchy.classes(ours)
            if owners & {*classes} and any(defines(cls, name) for cls in classes):
                return True
        if owners and all(map(hierarchy.is_closed, owners)):
            return False
        is_added = any(adds_attribute(scope, name) for scope in payloads)
        return is_added or self.code.sources.sets_from_outside(name)

    def _decorated(self, node: Definition, scope: Scope) -> None:
        theirs, ours = self.code.undecorated(node, scope), self.code.defined(node, scope)
        if isinstance(theirs, Class):
            return
        name = node.name
        if isinstance(scope.node, ast.ClassDef):
            cls = Class(scope.node, scope)
            self._replaced(
                name, (self._as_method(theirs, cls),), self.code.attribute(Instance(cls), name)
            )
        else:
            self._replaced(name, (theirs,), ours)

    def _as_method(self, function: Function, cls: Class) -> Function | Partial:
        kinds = decorator_names(function.node)
        if "staticmethod" in kinds:
            return function
        return Partial(function, Arguments(((cls if "classmethod" in kinds else Instance(cls),),)))

    def _imported(self, name: str, scope: Scope) -> None:
        """The tree's own lines may call a name that we have imported for them."""
        found = self.code.name(name, scope) or ()
        if any(map(is_of_ours, found)):
            self._replaced(name, (), found)

    def _replaced(self, name: str, theirs: Values, ours: Values | None) -> None:
        overlay = self.code.verdicts.overlay
        self.code.replacements.append(Replacement(overlay, name, theirs, ours or ()))

    def _require_names(self, ours: ast.AST, statement: ast.stmt, scope: Scope) -> None:
        """A hook uses the variables of the function that it stands in."""
        names = [node for node in ast.walk(ours) if isinstance(node, ast.Name)]
        own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        own |= {node.arg for node in ast.walk(ours) if isinstance(node, ast.arg)}
        for node in (node for node in names if node.id not in own):
            if self._is_set(node, statement, scope):
                self.code.verdicts.fits.add(node)
            else:
                where = getattr(scope.node, "name", "the module")
                problem = f"would get our line that uses `{node.id}`, which {where} at "
                problem += f"{scope.source.place(scope.node)} has not defined by then"
                self.code.verdicts.misfit(node, scope, problem)

    def _is_set(self, name: ast.Name, statement: ast.stmt, scope: Scope) -> bool:
        bindings = names_of(scope.node).get(name.id)
        if bindings and isinstance(scope.node, ast.FunctionDef | ast.AsyncFunctionDef):
            lines = (getattr(binding.node, "lineno", 0) for binding in bindings)
            is_looping = any(
                isinstance(loop, ast.For | ast.While)
                and loop.lineno <= name.lineno <= (loop.end_lineno or 0)
                for loop in ast.walk(scope.node)
            )
            return min(lines) <= statement.lineno or is_looping
        if self.code.name(name.id, scope) is not None or name.id.startswith("__"):
            return True
        stores = (n for n in ast.walk(scope.node) if isinstance(getattr(n, "ctx", None), ast.Store))
        return any(getattr(node, "id", None) == name.id for node in stores)  # By `:=`, say.

    def _follow_up(self) -> None:
        """Callers go first, since they tell a function more than its annotations do."""
        code = self.code
        while code.replacements or code.definitions:
            met = code.replacements.pop(0) if code.replacements else code.definitions.pop(0)
            if met in self._seen:
                continue
            self._seen.add(met)
            if isinstance(met, Replacement):
                check_callers(code, met)
            elif isinstance(met, Class):
                code.run(met.body)
                self._overrides(met)
            elif met.node not in code.entered and code.reaches_the_tree((met,)):
                code.enter(met)

    def _overrides(self, ours: Class) -> None:
        bases = self.code.hierarchy.from_the_tree(ours)
        mixins = self.code.hierarchy.classes(ours)
        mixins = mixins[: mixins.index(bases[0])] if bases else []
        for name, bindings in (item for cls in mixins for item in names_of(cls.node).items()):
            node = bindings[-1].node
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and name != "__init__":
                self._method(name, Instance(bases[0]), Instance(ours))
            elif isinstance(node, ast.AnnAssign):
                self._stand_in(name, bases[0], ours)

    def _method(self, name: str, theirs: Instance, ours: Instance) -> None:
        holders = self.code.hierarchy.classes(theirs.of)
        if any(name in names_of(holder.node) for holder in holders):
            found = (self.code.attribute(instance, name) or () for instance in (theirs, ours))
            self._replaced(name, *found)

    def _stand_in(self, attribute: str, base: Class, subclass: Class) -> None:
        """`model_runner: Runner` says that their methods will call ours in the place of theirs."""
        ours, theirs = (
            [v for v in self.code.attribute(Instance(cls), attribute) or () if type(v) is Instance]
            for cls in (subclass, base)
        )
        for own, original in itertools.product(ours, theirs):
            if not self.code.hierarchy.from_the_tree(own.of):
                for name in sorted(names_of(own.of.node).keys() - {"__init__"}):
                    self._method(name, original, own)
