"""Read the server's flags from a tree: its `add_argument` calls, and its dataclasses' fields."""

import ast
import contextlib
import re
from dataclasses import replace
from typing import Any

from patcher.errors import DoesNotFit
from patcher.launch.flags import OWN_CODE, Flag, Flags
from patcher.syntax.names import bindings
from patcher.tree import layout
from patcher.tree.installation import Installation
from patcher.tree.modules import Missing, Unknowable

_UNREADABLE = (Missing, Unknowable, ValueError, TypeError, KeyError, RecursionError)
_AROUND_A_TYPE = {"Optional", "Union", "SkipValidation", "None"}
_FIELD_TYPES = {"int": "human_readable_int", "float": "float", "str": "str"}


def read_flags(vllm: Installation) -> Flags:
    """From 0.8.5, flags are made from fields, and the parser also takes dotted names and more."""
    servers = layout.SERVER_FLAGS.find(vllm) or layout.SERVER_FLAGS.usual[0]
    found, complete = dict[str, Flag](), True
    for file in (layout.ENGINE_FLAGS, servers):
        source = _Source(vllm, file)
        for node in ast.walk(vllm.syntax(file)):
            match node:
                case ast.Call(ast.Attribute(attr="add_argument")):
                    flag = source.flag(node)
                    found |= {flag.name: flag} if flag else {}
                    complete &= flag is not None and all(given.arg for given in node.keywords)
                case ast.ClassDef("BaseFrontendArgs" | "FrontendArgs"):
                    for name, field in _fields(node).items():
                        flag = source.of_field([f"--{name.replace('_', '-')}"], field)
                        found[flag.name] = flag
    if not found:
        raise DoesNotFit(
            f"{vllm.path}/{servers}: expected the server's flags, found none",
            "Launches can be checked on a vLLM that declares its flags with add_argument.",
        )
    theirs = found.get("--reasoning-parser")
    if (
        theirs
        and b"@taking_qwen3" in vllm.read(servers)
        and isinstance(theirs.choices, list | tuple)
    ):
        found[theirs.name] = replace(theirs, choices=[*dict.fromkeys([*theirs.choices, "qwen3"])])
    return Flags(found, complete)


def _fields(owner: ast.ClassDef) -> dict[str, ast.AnnAssign]:
    annotated = (statement for statement in owner.body if isinstance(statement, ast.AnnAssign))
    return {ast.unparse(statement.target): statement for statement in annotated}


def _with_negations(names: list[str]) -> tuple[str, ...]:
    return (*names, *(f"--no-{name[2:]}" for name in names if name.startswith("--")))


class _Source:
    def __init__(self, vllm: Installation, file: str) -> None:
        self._vllm = vllm
        self._module = "vllm." + file.removesuffix(".py").replace("/", ".")
        self._names = bindings(vllm.syntax(file))
        self._classes: dict[str, ast.ClassDef] = {}
        text = vllm.read(file).decode(errors="replace")
        self._made_from = dict(re.findall(r"(\w+) = get_kwargs\((\w+)\)\s", text))

    def flag(self, call: ast.Call) -> Flag | None:
        names = [self._settled(argument) for argument in call.args]
        given = {keyword.arg: keyword.value for keyword in call.keywords}
        if not names or not all(str(name).startswith("-") for name in names):
            return None
        if None in given:
            is_reshaped = given.keys() & {"type", "action", "nargs", "default"}
            return self._spread(names, None if is_reshaped else given[None])
        nargs, const, default, choices = (
            self._settled(given[key]) if key in given else None
            for key in ("nargs", "const", "default", "choices")
        )
        action = ast.unparse(given["action"]) if "action" in given else "store"
        action = action.strip("'").rpartition(".")[2]
        every = _with_negations(names) if action == "BooleanOptionalAction" else tuple(names)
        kind = ast.unparse(given["type"]) if "type" in given else "str"
        nargs = "*" if isinstance(nargs, Unknowable) else nargs
        return Flag(every, action, kind, nargs, const, default, choices)

    def of_field(self, names: list[str], field: ast.AnnAssign | None) -> Flag:
        """Only the plainest types are followed. Any other flag takes whatever comes after it."""
        words = set(re.findall(r"\w+", ast.unparse(field.annotation))) if field else set()
        kind, default = " ".join(words - _AROUND_A_TYPE), self._default(field)
        if kind == "bool":
            return Flag(_with_negations(names), "BooleanOptionalAction", default=default)
        if kind == "str" and words & {"Optional", "None"}:
            return Flag(tuple(names), type="nullable_str", default=default)
        if kind in _FIELD_TYPES:
            return Flag(tuple(names), type=_FIELD_TYPES[kind], default=default)
        return Flag(tuple(names), type=OWN_CODE, nargs="*", default=default)

    def _spread(self, names: list[str], options: ast.expr | None) -> Flag:
        """The flag of `add_argument(NAMES, **OPTIONS)`."""
        match options:
            case ast.Dict([None, ast.Constant("default")], [inner, default]):
                return replace(self._spread(names, inner), default=self._settled(default))
            case ast.Subscript(ast.Name(table), ast.Constant(str(name))):
                with contextlib.suppress(*_UNREADABLE):
                    return self.of_field(names, _fields(self._class(self._made_from[table]))[name])
        return self.of_field(names, None)

    def _default(self, field: ast.AnnAssign | None) -> Any:
        match field and field.value:
            case ast.Constant(value):
                return value
            case ast.Call(keywords=[ast.keyword("default", ast.Constant(value)), *_]):
                return value
        return Unknowable("the tree computes the flag's default when it starts")

    def _settled(self, node: ast.expr) -> Any:
        try:
            return self._value(node)
        except _UNREADABLE:
            return Unknowable(f"the tree computes `{ast.unparse(node)}` when it starts")

    def _value(self, node: ast.expr) -> Any:
        """A literal, or one of the few ways in which vLLM names one."""
        match node:
            case ast.List(items) | ast.Tuple(items):
                return [
                    value
                    for item in items
                    for value in (
                        self._value(item.value)
                        if isinstance(item, ast.Starred)
                        else [self._value(item)]
                    )
                ]
            case ast.Dict(keys) if all(keys):
                return dict.fromkeys(self._value(key) for key in keys if key)
            case ast.Name(name) if value := getattr(self._definition(name), "value", None):
                return self._value(value)
            case ast.Attribute(ast.Name(owner), member):
                return self._value(self._members_of(owner)[member])
            case ast.ListComp(
                ast.Attribute(attr="value"), [ast.comprehension(iter=ast.Name(enum), ifs=[])]
            ):
                return [self._value(member) for member in self._members_of(enum).values()]
        return ast.literal_eval(node)

    def _definition(self, name: str) -> ast.stmt | None:
        if isinstance(self._names[name], ast.ImportFrom):
            return self._vllm.modules.definition(self._module, name)
        return self._names[name]

    def _class(self, name: str) -> ast.ClassDef:
        if name not in self._classes:
            definition = self._definition(name)
            if not isinstance(definition, ast.ClassDef):
                raise Missing(name)
            self._classes[name] = definition
        return self._classes[name]

    def _members_of(self, name: str) -> dict[str, ast.expr]:
        return {
            member: statement.value
            for member, statement in bindings(ast.Module(self._class(name).body, [])).items()
            if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
        }
