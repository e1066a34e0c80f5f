"""What a name, an attribute or an annotation stands for."""

import ast
import builtins
import contextlib
from abc import ABC, abstractmethod

from patcher.seams import library
from patcher.seams.bindings import Binding, attributes_of, decorator_names, names_of, parameters
from patcher.seams.classes import Hierarchy, defines
from patcher.seams.sources import Sources
from patcher.seams.values import (
    ANYTHING,
    UNKNOWN,
    Arguments,
    Class,
    Function,
    Instance,
    Library,
    Many,
    Module,
    Partial,
    Scope,
    Source,
    Super,
    Value,
    Values,
    element,
    union,
)
from patcher.seams.verdicts import Verdicts
from patcher.syntax.names import imported_by
from patcher.syntax.outline import Definition
from patcher.tree.modules import is_patchable


class Names(ABC):
    """All is worked out on demand, so that only the files that a seam touches are parsed."""

    def __init__(self, sources: Sources, verdicts: Verdicts) -> None:
        self.sources = sources
        self.verdicts = verdicts
        self.hierarchy = Hierarchy(self.value)

    @abstractmethod
    def value(self, node: ast.expr, scope: Scope) -> Values: ...

    @abstractmethod
    def call(self, callees: Values, arguments: Arguments) -> Values: ...

    @abstractmethod
    def frame(self, function: Function, arguments: Arguments | None = None) -> Scope: ...

    def name(self, name: str, scope: Scope) -> Values | None:
        """None if nothing binds it."""
        holder: Scope | None = scope
        while holder:
            is_visible = holder is scope or not isinstance(holder.node, ast.ClassDef)
            if is_visible and name in names_of(holder.node):
                return self._local(name, holder)
            if "*" in names_of(holder.node):
                return UNKNOWN
            holder = holder.parent
        return (Library(f"builtins.{name}"),) if hasattr(builtins, name) else None

    def attribute(self, owner: Value, name: str) -> Values | None:
        """None if it is certain to be absent."""
        match owner:
            case Library(dotted):
                return (Library(f"{dotted}.{name}"),)
            case Module(module):
                return self._in_module(module, name)
            case Class():
                return self._member(self.hierarchy.classes(owner), name, owner)
            case Instance(cls):
                return self._member(self.hierarchy.classes(cls), name, owner)
            case Super(after, instance):
                classes = self.hierarchy.classes(instance.of)
                later = classes[classes.index(after) + 1 :] if after in classes else []
                return self._member(later, name, instance) if later else UNKNOWN
        return library.attribute(owner, name)

    def parameter(self, function: Function, name: str) -> Values:
        """What its annotation says."""
        own = (p.annotation for p in parameters(function.node.args) if p.arg == name)
        return self.declared(next(own, None), function.scope)

    def declared(self, annotation: ast.expr | None, scope: Scope) -> Values:
        """What is annotated so."""
        match annotation:
            case ast.Constant(None):
                return ()
            case ast.Constant(str(text)):
                with contextlib.suppress(SyntaxError, ValueError):
                    return self.declared(ast.parse(text, mode="eval").body, scope)
            case ast.BinOp(left, ast.BitOr(), right):
                return union([self.declared(left, scope), self.declared(right, scope)])
            case ast.Subscript(base, inner):
                generic = self.value(base, scope)
                if len(generic) != 1 or not isinstance(generic[0], Library):
                    return self.declared(base, scope)
                parts = inner.elts if isinstance(inner, ast.Tuple) else [inner]
                is_repeated = any(getattr(part, "value", None) is ... for part in parts)
                given = [self.declared(part, scope) for part in parts] or [UNKNOWN]
                return library.generic(generic[0], given, is_repeated)
            case ast.Name() | ast.Attribute():
                found = self.value(annotation, scope)
                return tuple(Instance(v) if isinstance(v, Class) else ANYTHING for v in found)
        return UNKNOWN

    def defined(self, node: Definition, scope: Scope) -> Values:
        """A decorator of ours is followed. Any other is taken to keep the signature."""
        values: Values = (self.undecorated(node, scope),)
        for decorator in reversed(node.decorator_list):
            if self.verdicts.is_ours(decorator, scope):
                found = self.value(decorator, scope)
                if found and all(isinstance(each, Function) for each in found):
                    values = self.call(found, Arguments((values,)))
        return values

    def undecorated(self, node: Definition, scope: Scope) -> Function | Class:
        if isinstance(node, ast.ClassDef):
            return Class(node, scope.body_of(node))
        return Function(node, scope)

    def _local(self, name: str, scope: Scope) -> Values:
        if name not in scope.known:
            scope.known[name] = UNKNOWN  # For `name = f(name)`.
            bindings = names_of(scope.node)[name]
            typed = [b for b in bindings if isinstance(b.node, ast.AnnAssign)]
            scope.known[name] = union(self._bound(name, b, scope) for b in typed or bindings)
        return scope.known[name]

    def _bound(self, name: str, binding: Binding, scope: Scope) -> Values:
        node = binding.node
        if isinstance(node, Definition):
            return self.defined(node, scope)
        if isinstance(node, ast.Import | ast.ImportFrom):
            return self._imported(node, binding.steps[0] or 0, scope.source)
        if isinstance(node, ast.arg):
            return self._parameter(node, scope)
        if isinstance(node, ast.AnnAssign):
            declared = self.declared(node.annotation, scope)
            if _says_anything(declared):
                return declared
        values = self.value(binding.value, scope) if binding.value else UNKNOWN
        for step in binding.steps:
            values = element(values, step)
        return values

    def _parameter(self, parameter: ast.arg, frame: Scope) -> Values:
        """What was passed, unless the annotation says more."""
        assert frame.parent
        given = frame.given.get(parameter.arg, UNKNOWN)
        signature: ast.arguments = frame.node.args  # type: ignore[attr-defined]
        if parameter in (signature.vararg, signature.kwarg) or not parameter.annotation:
            return given
        declared = self.declared(parameter.annotation, frame.parent)
        if not _says_anything(declared):
            return given
        is_of_that_class = all(
            isinstance(value, Instance)
            and any(Instance(cls) in declared for cls in self.hierarchy.classes(value.of))
            for value in given
        )
        return given if given and is_of_that_class else declared

    def _imported(self, node: ast.Import | ast.ImportFrom, index: int, into: Source) -> Values:
        package = into.module if into.is_package else into.module.rpartition(".")[0]
        module, name = imported_by(node, package)[index]
        if name is None and not node.names[index].asname:
            module = module.partition(".")[0]
        # vLLM's imports of transformers are not followed: its lazy modules take long to parse.
        is_near = into.is_ours or module.partition(".")[0] == into.module.partition(".")[0]
        if not (is_patchable(module) and is_near):
            return (Library(f"{module}.{name}" if name else module),)
        if name is None or (module == into.module and self.sources.scope(f"{module}.{name}")):
            return (Module(f"{module}.{name}" if name else module),)
        found = self._in_module(module, name)
        return UNKNOWN if found is None else found

    def _in_module(self, module: str, name: str) -> Values | None:
        scope = self.sources.scope(module)
        if scope and name in names_of(scope.node):
            return self._local(name, scope)
        if (scope is None or scope.source.is_package) and self.sources.scope(f"{module}.{name}"):
            return (Module(f"{module}.{name}"),)
        is_open = (
            not scope or name.startswith("__") or {"*", "__getattr__"} & {*names_of(scope.node)}
        )
        return UNKNOWN if is_open else None

    def _member(self, classes: list[Class], name: str, owner: Class | Instance) -> Values | None:
        cls = owner.of if isinstance(owner, Instance) else owner
        holder = next((each for each in classes if defines(each, name)), None)
        if holder is None:
            if (known := library.attribute(owner, name)) != UNKNOWN:
                return known
            return UNKNOWN if self.hierarchy.may_have(cls, name) else None
        if name not in names_of(holder.node):
            return self._assigned(holder, name, owner)
        values, last = self._local(name, holder.body), names_of(holder.node)[name][-1].node
        kinds = decorator_names(last)
        if isinstance(owner, Instance) and kinds & {"property", "cached_property"}:
            return self.call(values, Arguments(((owner,),)))
        if isinstance(last, ast.FunctionDef | ast.AsyncFunctionDef):
            if "staticmethod" in kinds or (owner is cls and "classmethod" not in kinds):
                return values
            receiver = Arguments(((cls if "classmethod" in kinds else owner,),))
            return tuple(Partial(value, receiver) for value in values)
        if isinstance(last, ast.AnnAssign | ast.ClassDef):
            return values
        return union([values, UNKNOWN])  # A class's default, which an instance may replace.

    def _assigned(self, holder: Class, name: str, owner: Class | Instance) -> Values:
        found = []
        for method, binding in attributes_of(holder.node)[name]:
            arguments = None
            is_constructor = method.name == "__init__" and self._makes(holder, owner)
            if is_constructor and isinstance(owner, Instance) and owner.made_with:
                arguments = owner.made_with.after(Arguments(((owner,),)))
            frame = self.frame(Function(method, holder.body), arguments)
            if isinstance(binding.node, ast.AnnAssign):
                declared = self.declared(binding.node.annotation, frame)
                if _says_anything(declared):
                    return declared
            found.append(self._bound(name, binding, frame))
        return union(found)

    def _makes(self, holder: Class, owner: Class | Instance) -> bool:
        return isinstance(owner, Instance) and self.hierarchy.constructor(owner.of) == holder


def _says_anything(declared: Values) -> bool:
    return any(
        _says_anything(value.item) if isinstance(value, Many) else value != ANYTHING
        for value in declared
    )
