"""The few things that must be known of Python's library and of pydantic, to follow a value."""

from collections.abc import Callable

from patcher.seams.values import (
    UNKNOWN,
    Arguments,
    Class,
    Instance,
    Items,
    Library,
    Many,
    Parameters,
    Partial,
    Returning,
    Table,
    Value,
    Values,
    element,
    function_of,
    union,
)

UNCHANGING = Library("a decorator that keeps the signature")
INTERFACES = {"ABC", "Protocol"}
CLOSED = {"BaseModel", "Struct"}
RECORDS = {"NamedTuple", "Struct"}  # Their fields are their constructor's parameters.
# Bases that add no attribute but those that begin so.
PLAIN_BASES = {
    **dict.fromkeys(("object", "Generic", "Struct", *INTERFACES), ("__",)),
    **dict.fromkeys(("Enum", "IntEnum"), ("_", "name", "value")),
    "NamedTuple": ("_", "count", "index"),
    "BaseModel": ("__", "model_", "copy", "dict", "json"),
}
_SEQUENCES = {
    *("list", "set", "frozenset", "deque", "sequence", "collection", "iterable", "iterator"),
    *("generator", "asynciterable", "asynciterator", "asyncgenerator"),
}
_MAPPINGS = {"dict", "mapping", "defaultdict", "ordereddict"}


def last_word(library: Library) -> str:
    return library.name.rpartition(".")[2]


def generic(library: Library, given: list[Values], is_repeated: bool) -> Values:
    """What is annotated as `library[given]`. `is_repeated` is for `tuple[X, ...]`."""
    word = last_word(library).lower()
    if word in ("optional", "union"):
        return union(given)
    if word in ("annotated", "final", "classvar"):
        return given[0]
    if word == "type":
        return tuple(v.of if isinstance(v, Instance) else UNKNOWN[0] for v in given[0])
    if word in _SEQUENCES or (word == "tuple" and is_repeated):
        return (Many(given[0]),)
    if word == "tuple":
        return (Items(tuple(given)),)
    return (Table(given[-1]),) if word in _MAPPINGS else UNKNOWN


def attribute(owner: Value, name: str) -> Values:
    """An attribute of a container, or of what `inspect` returns."""
    match owner, name:
        case Table(value), "get" | "pop":
            return (Returning(value),)
        case Table(value), "values":
            return (Returning((Many(value),)),)
        case Table(value), "items":
            return (Returning((Many((Items((UNKNOWN, value)),)),)),)
        case Many(item), "pop" | "popleft":
            return (Returning(item),)
        case Parameters(), "bind" | "arguments":
            return (owner,)
        case Instance(), "model_copy":
            return (Returning((owner,)),)
        case Class(), "model_validate":
            return (Returning((Instance(owner),)),)
    return UNKNOWN


def result(
    library: Library, call: Arguments, call_with: Callable[[Values, Arguments], Values]
) -> Values:
    if library.name in ("functools.wraps", "functools.lru_cache") and not _decorates(library, call):
        return (UNCHANGING,)
    if not call.positional:
        return UNKNOWN
    first, last = call.positional[0], call.positional[-1]
    rest = Arguments(call.positional[1:], call.named, call.more_positional, call.more_named)
    match library.name.removeprefix("builtins."):
        case UNCHANGING.name | "copy.copy" | "functools.cache" | "functools.lru_cache":
            return first
        case "functools.partial":
            return tuple(Partial(callee, rest) for callee in first)
        case "asyncio.to_thread":
            return call_with(first, rest)
        case "inspect.signature":
            return tuple(Parameters(f) if (f := function_of(v)) else UNKNOWN[0] for v in first)
        case "type" if not rest.positional:
            return tuple(v.of if isinstance(v, Instance) else UNKNOWN[0] for v in first)
        case "list" | "tuple" | "set" | "sorted" | "reversed" | "iter" | "filter":
            return (Many(element(last)),)
        case "next":
            return union([element(first), *rest.positional])
        case "enumerate":
            return (Many((Items((UNKNOWN, element(first))),)),)
        case "zip" if not call.more_positional:
            return (Many((Items(tuple(map(element, call.positional))),)),)
    return UNKNOWN


def _decorates(library: Library, call: Arguments) -> bool:
    """`@lru_cache` is given the function at once, and `@lru_cache(4)` only later."""
    is_given_one = any(function_of(value) for value in call.values)
    return library.name == "functools.lru_cache" and is_given_one
