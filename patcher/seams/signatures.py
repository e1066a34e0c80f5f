"""Bind a call's arguments to a function's parameters, as Python would."""

import ast

from patcher.seams.values import Arguments, Items, Keywords, Values


class Unbound(Exception):
    """The message completes "it ...", of the function."""


def positional_names(signature: ast.arguments) -> list[str]:
    return [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]


def bind(signature: ast.arguments, call: Arguments) -> dict[str, Values]:
    """The parameters that the call is known to fill."""
    names = positional_names(signature)
    bound = dict(zip(names, call.positional, strict=False))
    if (rest := call.positional[len(names) :]) and not signature.vararg:
        raise Unbound(
            f"takes at most {len(names)} positional arguments, not {len(call.positional)}"
        )

    keywords = {parameter.arg for parameter in (*signature.args, *signature.kwonlyargs)}
    others = tuple((name, values) for name, values in call.named if name not in keywords)
    if others and not signature.kwarg:
        raise Unbound(f"has no parameter `{others[0][0]}`")
    for name, values in call.named:
        if name in keywords and name in bound:
            raise Unbound(f"would get `{name}` twice, by position and by name")
        if name in keywords:
            bound[name] = values

    needed = [] if call.more_positional else names[: len(names) - len(signature.defaults)]
    defaults = zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
    needed += [parameter.arg for parameter, default in defaults if default is None]
    if not call.more_named and (lacking := [name for name in needed if name not in bound]):
        raise Unbound(f"needs `{lacking[0]}`, which is not given")

    if signature.vararg:
        bound[signature.vararg.arg] = (Items(rest, call.more_positional),)
    if signature.kwarg:
        bound[signature.kwarg.arg] = (Keywords(others, call.more_named),)
    return bound


def of_fields(fields: dict[str, bool]) -> ast.arguments:
    """A dataclass's constructor. Each field comes with whether it has a default."""
    names = list(fields)
    first_default = next((n for n, name in enumerate(names) if fields[name]), len(names))
    return ast.arguments(
        posonlyargs=[],
        args=[ast.arg(name) for name in names],
        kwonlyargs=[],
        kw_defaults=[],
        defaults=[ast.Constant(None)] * (len(names) - first_default),
    )
