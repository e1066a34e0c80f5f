"""Read a plan, ours or a user's, and lay the command line's settings over it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from patcher import extensions
from patcher.client.wire import Json
from patcher.errors import BadInput
from patcher.resources import data_folder
from patcher.sweep.plan import TABLES, Plan
from patcher.tomlfiles import convert, read_toml, require_json

SHIPPED = data_folder("verify") / "sweep"
_MANUAL = "docs/sweep.md lists the keys."
# Keys that name a file or a folder. A model may also be a name on a hub.
_PATHS = {"server": ("rehearse", "python"), "workload": ("prompts",), "lane": ("lock",)}
_MODELS = {"server": ("model", "draft_model"), "variant": ("model",)}


def find_plan(name: str) -> Path:
    shipped = extensions.paths(extensions.PLANS)
    if os.path.exists(name) and not os.path.isdir(name):
        return Path(name)
    if name.lower() in shipped:
        return shipped[name.lower()]
    raise BadInput(f"There is no plan {name!r}", f"Give a file, or one of: {', '.join(shipped)}.")


def load_plan(path: Path, settings: Mapping[str, Any], arguments: Sequence[str] = ()) -> Plan:
    """`settings` are by dotted key, and `arguments` are added to every server's."""
    document = read_toml(path)
    _anchor(document, path.parent)
    for key, value in settings.items():
        _assign(document, key, value)
    _anchor(document, Path())
    for variant in _tables(document.get("variant")):
        if isinstance(method := variant.get("method"), str):
            variant["method"] = method.lower()
    plan = convert(document, Plan, path, TABLES, _MANUAL)
    if arguments:
        _assign(document, "server.arguments", [*plan.server.arguments, *arguments])
        plan = convert(document, Plan, path, TABLES, _MANUAL)
    return plan


def overrides(
    settings: Sequence[str],
    rehearse: bool,
    root: str | None,
    image: str | None,
    **paths: str | None,
) -> dict[str, Any]:
    """The command's options as dotted keys. `paths` has `model`, `draft_model` and `prompts`."""
    if (root and not rehearse) or (image and rehearse):
        raise BadInput("Give either --image IMAGE or --rehearse --root DIR")
    keys: dict[str, Any] = {}
    if rehearse:  # A plan for the card can be rehearsed as it is.
        keys = {"server.rehearse": root or "/", "server.image": None}
        keys |= {"server.command": [], "server.volumes": []}
    elif image:
        keys = {"server.image": image, "server.rehearse": None, "server.python": None}
    for name, path in paths.items():
        if path is not None:
            keys[f"{'workload' if name == 'prompts' else 'server'}.{name}"] = path
    return keys | dict(map(_parse_setting, settings))


def _parse_setting(text: str) -> tuple[str, Any]:
    """Parse --set's KEY=VALUE, with a value as in TOML. A string needs no quotes."""
    key, equals, value = map(str.strip, text.partition("="))
    if not (key and equals):
        raise BadInput(f"--set {text}: expected KEY=VALUE, such as workload.count=8")
    try:
        parsed = msgspec.toml.decode(f"value = {value}")["value"]
    except (msgspec.DecodeError, ValueError, RecursionError):
        return key, value
    require_json(parsed, f"--set {key}")
    return key, parsed


def _assign(document: Json, key: str, value: Any) -> None:
    """Set a dotted key. In a list of tables, a part of the key is a table's `name`."""
    *parents, last = key.split(".")
    table: Any = document
    for part in parents:
        if isinstance(table, dict):
            table = table.setdefault(part, {})
        else:
            table = next((one for one in _tables(table) if one.get("name") == part), None)
    if not isinstance(table, dict):
        raise BadInput(f"--set {key}: the plan has no table {'.'.join(parents)}", _MANUAL)
    table[last] = value


def _anchor(document: Json, folder: Path) -> None:
    for keys, must_exist in ((_PATHS, False), (_MODELS, True)):
        places = (
            (t, key) for name in keys for t in _tables(document.get(name)) for key in keys[name]
        )
        for table, key in places:
            if isinstance(value := table.get(key), str) and value:
                path = os.path.abspath(folder / os.path.expanduser(value))
                table[key] = value if must_exist and not os.path.exists(path) else path


def _tables(value: Any) -> list[Json]:
    return [one for one in (value if isinstance(value, list) else [value]) if isinstance(one, dict)]
