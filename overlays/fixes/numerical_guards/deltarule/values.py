"""What can be known of a tensor's dtype without running the code."""

import ast
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Value:
    is_wide: bool = False  # The tensor is float32.
    is_changed: bool = False  # A guard may have changed its dtype.
    sources: frozenset[str] = frozenset()  # Unguarded, it has the widest of their dtypes.
    is_output: bool = False  # Read from the state, and not bounded since.
    fitted: frozenset[ast.expr] = frozenset()  # Where its parts were scaled into fp16's range.
    is_bound: bool = True  # On every path to here.

    @property
    def was_wide(self) -> bool:
        return self.is_wide and not self.is_changed

    def widened(self) -> "Value":
        return self if self.is_wide else replace(self, is_wide=True, is_changed=True)


WIDE = Value(is_wide=True)
Scope = dict[str, Value]


def like(source: str) -> Value:
    return Value(sources=frozenset([source]))


def promoted(*values: Value) -> Value:
    """The result of arithmetic on these."""
    return Value(
        any(it.is_wide for it in values),
        any(it.is_changed for it in values) and not any(it.was_wide for it in values),
        frozenset().union(*(it.sources for it in values)),
        any(it.is_output for it in values),
        frozenset().union(*(it.fitted for it in values)),
    )


def either(*values: Value) -> Value:
    """After a branch. What its author made float32 on one path is taken to be so on all."""
    merged = promoted(*values)
    is_wide = merged.was_wide or all(it.is_wide for it in values)
    return replace(merged, is_wide=is_wide, is_bound=all(it.is_bound for it in values))


def joined(*scopes: Scope) -> Scope:
    result = {}
    for name in {name for scope in scopes for name in scope}:
        found = [scope[name] for scope in scopes if name in scope]
        value = either(*found)
        result[name] = value if len(found) == len(scopes) else replace(value, is_bound=False)
    return result
