"""A server's flags, and the values that each takes."""

import json
from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from patcher.launch.findings import listed
from patcher.payloads import load_payload
from patcher.tree.abilities import OUR_MODEL
from patcher.tree.modules import Unknowable

image_rules = load_payload(OUR_MODEL, "image_rules")
_SWITCHES = {"store_true", "store_false", "store_const", "count", "BooleanOptionalAction"}
OWN_CODE = "own code"  # In place of a type that only the tree's code can read.


def _optional(text: str) -> str | None:
    return None if text in ("", "None") else text


def _digits(text: str) -> int:
    """Some fields also take 32k, auto or -1."""
    if not (text.isascii() and text.isdigit()):
        raise Unknowable("the tree reads this value with code of its own")
    return int(text)


_TYPES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "str": ("text", str),
    "int": ("a whole number", int),
    "float": ("a number", float),
    "json.loads": ("JSON", json.loads),
    "read_speculative_config": ("JSON", json.loads),
    "read_mm_limits": (image_rules.MM_LIMITS, image_rules.read_mm_limits),
    "nullable_str": ("text", _optional),
    "optional_type(str)": ("text", _optional),
    "human_readable_int": ("a whole number", _digits),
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
        except (ArgumentTypeError, ValueError, RecursionError):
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
