"""The server's flags, read from the `add_argument` calls of a tree."""

import ast
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from patcher.errors import DoesNotFit
from patcher.launch.findings import listed
from patcher.syntax.names import bindings
from patcher.tree import abilities
from patcher.tree.installation import Installation
from patcher.tree.modules import Missing, Unknowable

_SWITCHES = {"store_true", "store_false", "store_const", "count", "BooleanOptionalAction"}
_TYPES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "str": ("text", str),
    "int": ("a whole number", int),
    "float": ("a number", float),
    "json.loads": ("JSON", json.loads),
    "read_speculative_config": ("JSON", json.loads),
    "nullable_str": ("text", lambda text: None if text in ("", "None") else text),
}


class Refused(Exception):
    """A flag doesn't take that value. The message says what it takes."""


@dataclass(frozen=True)
class Flag:
    names: tuple[str, ...]
    action: str = "store"
    type: str = "str"
    nargs: Any = None
    const: Any = None
    default: Any = None  # This and `choices` are an Unknowable where only a run computes them.
    choices: Any = None

    @property
    def name(self) -> str:
        return next((name for name in self.names if name.startswith("--")), self.names[0])

    @property
    def is_switch(self) -> bool:
        return self.action in _SWITCHES or self.nargs == 0

    @property
    def takes_json(self) -> bool:
        return self.type in _TYPES and _TYPES[self.type][1] is json.loads

    def convert(self, text: str) -> Any:
        if self.action == "StoreBoolean":
            if text.lower() not in ("true", "false"):
                raise Refused("true or false")
            return text.lower() == "true"
        if self.type not in _TYPES or self.action not in ("store", "append", "extend"):
            raise Unknowable("the tree reads this value with code of its own")
        kind, read = _TYPES[self.type]
        try:
            value = read(text)
        except (ValueError, RecursionError):
            raise Refused(kind) from None
        if isinstance(self.choices, Unknowable):
            raise self.choices
        if self.choices is not None and value not in self.choices:
            raise Refused(f"one of {listed(self.choices, most=30)}")
        return value


@dataclass(frozen=True)
class Flags:
    by_name: dict[str, Flag]
    complete: bool  # False if the tree computes some names.


def read_flags(vllm: Installation) -> Flags:
    found, complete = {}, True
    for file in (abilities.ENGINE_FLAGS, abilities.SERVER_FLAGS):
        source = _Source(vllm, file)
        for call in ast.walk(vllm.syntax(file)):
            if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "add_argument":
                if flag := source.flag(call):
                    found[flag.name] = flag
                else:
                    complete = False
    if not found:
        raise DoesNotFit(
            f"{vllm.path}/{abilities.SERVER_FLAGS}: expected the server's flags, found none",
            "Launches can be checked on a vLLM that declares its flags with add_argument.",
        )
    return Flags(found, complete)


class _Source:
    def __init__(self, vllm: Installation, file: str) -> None:
        self._vllm = vllm
        self._module = "vllm." + file.removesuffix(".py").replace("/", ".")
        self._names = bindings(vllm.syntax(file))
        self._members: dict[str, dict[str, ast.expr]] = {}

    def flag(self, call: ast.Call) -> Flag | None:
        names = [self._settled(argument) for argument in call.args]
        given = {keyword.arg: keyword.value for keyword in call.keywords}
        if None in given or not names or not all(str(name).startswith("-") for name in names):
            return None
        nargs, const, default, choices = (
            self._settled(given[key]) if key in given else None
            for key in ("nargs", "const", "default", "choices")
        )
        action = ast.unparse(given["action"]) if "action" in given else "store"
        action = action.strip("'").rpartition(".")[2]
        if action == "BooleanOptionalAction":
            names += [f"--no-{name[2:]}" for name in names if name.startswith("--")]
        kind = ast.unparse(given["type"]) if "type" in given else "str"
        nargs = "*" if isinstance(nargs, Unknowable) else nargs
        return Flag(tuple(names), action, kind, nargs, const, default, choices)

    def _settled(self, node: ast.expr) -> Any:
        try:
            return self._value(node)
        except (Missing, Unknowable, ValueError, TypeError, KeyError, RecursionError):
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

    def _members_of(self, name: str) -> dict[str, ast.expr]:
        if name not in self._members:
            definition = self._definition(name)
            if not isinstance(definition, ast.ClassDef):
                raise Missing(name)
            self._members[name] = {
                member: statement.value
                for member, statement in bindings(ast.Module(definition.body, [])).items()
                if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
            }
        return self._members[name]
