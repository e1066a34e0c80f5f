"""What each field of an Overlay must hold. An overlay.py may not have met a type checker."""

from collections.abc import Mapping
from types import UnionType

from patcher.edits import Change
from patcher.errors import BadInput


def require_shape(overlay: str, field: str, value: object) -> None:
    """Check a field's value, or what its function has returned."""
    hint = ""
    if field == "edits":
        expected, fits = "a list of edits for each file", _is_edits(value)
        hint = 'Write edits={"FILE.py": [AddImport(...), ...]}, or a function that returns that.'
    elif field in ("summary", "remark", "yields_to"):
        expected, fits = "text", isinstance(value, str) or (field != "summary" and not value)
    else:
        expected, fits = "a list of names", _is_list_of(value, str)
    if not fits:
        raise BadInput(f"{overlay}: {field}: expected {expected}, found {value!r:.200}", hint)


def _is_edits(value: object) -> bool:
    return isinstance(value, Mapping) and all(
        isinstance(name, str) and name.isprintable() and _is_list_of(changes, Change)
        for name, changes in value.items()
    )


def _is_list_of(value: object, kind: type | UnionType) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, kind) for item in value)
