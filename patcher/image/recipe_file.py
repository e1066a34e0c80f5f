"""Read a recipe's TOML. Each mistake is reported with its file and key."""

import difflib
import functools
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from patcher import argv, extensions
from patcher.errors import BadInput
from patcher.image import labels
from patcher.image.recipe import Recipe
from patcher.image.reference import ArchiveImage, LayoutImage, parse_reference
from patcher.targets import load_target
from patcher.textfiles import read_text
from patcher.tomlfiles import parse_toml
from patcher.tree.filesystem import MAX_READ_BYTES, File

FORMAT = 1
FILE_NAME = "recipe.toml"
_MAX_CHARACTERS = 256 * 1024
_MAX_DEPTH = 16  # The limit for `extends` and for dotted keys.
_KEYS = (
    *("format", "extends", "target", "base", "tags", "overlays", "without", "command"),
    *("arguments", "fallback_arguments", "source", "workdir", "concurrency"),
    *("environment", "labels", "files"),
)
_REQUIRED = {
    "target": '`patcher detect --image BASE` names it. On a BI-V100, extends = "corex" will do.',
    "command": 'Give the server\'s, such as command = ["vllm", "serve", "/model"].',
}
_Value = TypeVar("_Value")


def load_recipe(wanted: str) -> Recipe:
    """Load a recipe by its name, its file, or a folder that holds a recipe.toml."""
    recipe = _load(_locate(wanted, Path()), ())
    for key, hint in _REQUIRED.items():
        if not getattr(recipe, key):
            raise BadInput(f"{recipe.origin}: {key}: missing", hint)
    return recipe


def _locate(wanted: str, folder: Path) -> Path:
    known = extensions.paths(extensions.RECIPES)
    if wanted.lower() in known:
        return known[wanted.lower()]
    path = folder / os.path.expanduser(wanted)
    path = path / FILE_NAME if os.path.isdir(path) else path
    if not os.path.exists(path):
        raise BadInput(f"There is no recipe at {path}", f"Known: {', '.join(known)}.")
    return path


def _load(path: Path, children: tuple[Path, ...]) -> Recipe:
    keys = _Keys(path)
    if (written_in := keys.number("format", FORMAT)) != FORMAT:
        raise keys.error("format", f"expected {FORMAT}, found {written_in}", "Upgrade patcher.")
    keys.refuse_unknown()
    parent = Recipe("", "")
    if parent_path := keys.one("extends", lambda name: _locate(name, path.parent)):
        family = (*children, path.resolve())
        if parent_path.resolve() in family or len(family) >= _MAX_DEPTH:
            raise keys.error("extends", f"it goes round in a loop, or deeper than {_MAX_DEPTH}")
        parent = _load(parent_path, family)

    added, dropped = keys.many("overlays", keys.overlay), keys.many("without", keys.overlay)
    command, arguments = keys.many("command", str), keys.many("arguments", str)
    fallback = (*(command or parent.fallback_command), *arguments)
    return Recipe(
        name=path.resolve().parent.name if path.name == FILE_NAME else path.stem,
        origin=str(path),
        target=keys.one("target", lambda name: load_target(name).name) or parent.target,
        base=keys.one("base", keys.reference) or parent.base,
        tags=keys.many("tags", keys.reference),  # Or a child would overwrite its parent's image.
        overlays=(*(name for name in parent.overlays if name not in dropped), *added),
        without=(*(name for name in parent.without if name not in added), *dropped),
        command=(*(command or parent.command), *arguments),
        fallback_command=_overridden(fallback, keys.many("fallback_arguments", str)),
        source=keys.one("source", _image_path) or parent.source,
        workdir=keys.one("workdir", _image_path) or parent.workdir,
        concurrency=keys.number("concurrency", parent.concurrency),
        environment=parent.environment | keys.table("environment", _variable),
        labels=parent.labels | keys.table("labels", _label),
        files=parent.files | keys.table("files", keys.files),
    )


def _overridden(command: tuple[str, ...], arguments: tuple[str, ...]) -> tuple[str, ...]:
    flags = [name for name, _ in argv.groups(arguments) if name]
    return (*argv.without(command, flags), *arguments)


class _Keys:
    def __init__(self, path: Path) -> None:
        self._path = path
        text = read_text(path)
        if len(text) > _MAX_CHARACTERS:
            raise BadInput(f"{path}: larger than the limit of {_MAX_CHARACTERS >> 10} KiB")
        # Floats stay text, so that 0.90 keeps its spelling.
        given = parse_toml(text, path, floats=str, depth=_MAX_DEPTH)
        self._given: dict[str, Any] = {}
        for key, value in given.items():
            if self._given.setdefault(key.lower(), value) is not value:
                raise self.error(key, "given twice")

    def error(self, key: str, problem: str, hint: str = "") -> BadInput:
        return BadInput(f"{self._path}: {key}: {problem}", hint)

    def refuse_unknown(self) -> None:
        for key in sorted(self._given.keys() - set(_KEYS)):
            close = difflib.get_close_matches(key[:100], _KEYS, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Known: {', '.join(_KEYS)}."
            raise self.error(key[:100], "there is no such key", hint)

    def number(self, key: str, default: int) -> int:
        value = self._given.get(key, default)
        if type(value) is not int or not 0 < value < 10**9:
            raise self.error(key, f"expected a whole number above 0, found {_kind(value)}")
        return value

    def one(self, key: str, convert: Callable[[str], _Value]) -> _Value | None:
        return self._item(key, self._given[key], convert) if key in self._given else None

    def many(self, key: str, convert: Callable[[str], str]) -> tuple[str, ...]:
        values = self._given.get(key, [])
        if not isinstance(values, list):
            hint = f'Write {key} = ["first", "second"], one item for each word.'
            raise self.error(key, f"expected a list, found {_kind(values)}", hint)
        return tuple(self._item(f"{key}[{n}]", value, convert) for n, value in enumerate(values))

    def table(
        self, key: str, convert: Callable[[str, str], dict[str, _Value]]
    ) -> dict[str, _Value]:
        values = self._given.get(key, {})
        if not isinstance(values, dict):
            raise self.error(key, f"expected a table, found {_kind(values)}", f"Write [{key}].")
        found: dict[str, _Value] = {}
        for name, value in _flattened(values):
            if name in _KEYS:  # TOML puts every key after a table's heading into that table.
                hint = f"Move it above the first [table]. For a name of [{key}], choose another."
                raise self.error(f"{key}.{name}", "this is a key of the recipe itself", hint)
            found |= self._item(f"{key}.{name}", value, functools.partial(convert, name))
        return found

    def reference(self, text: str) -> str:
        reference = parse_reference(text, self._path.parent)
        return str(reference) if isinstance(reference, ArchiveImage | LayoutImage) else text

    def overlay(self, text: str) -> str:
        if not extensions.is_path(text):
            name = extensions.overlay_name(text)
            if name not in extensions.find(extensions.OVERLAYS):
                hint = "For one of your own, write ./NAME, or pass --extension DIR."
                raise BadInput(f"there is no overlay {text!r}", hint)
            return name
        return str(extensions.overlay_at(self._path.parent / os.path.expanduser(text))[0])

    def files(self, destination: str, text: str) -> dict[str, File]:
        source, place = self._path.parent / os.path.expanduser(text), _image_path(destination)
        if not os.path.isdir(source):
            name = source.name if destination.endswith("/") else ""
            return {_image_path(posixpath.join(place, name)): _file(source, MAX_READ_BYTES)}
        found, room = {}, MAX_READ_BYTES
        for path in source.rglob("*"):
            if path.is_dir():
                if path.is_symlink():  # The linked folder's files would be missing from the image.
                    raise BadInput(f"{path} is a link to a folder", "Add what it leads to instead.")
                continue
            found[_image_path(f"{place}/{path.relative_to(source)}")] = file = _file(path, room)
            room -= len(file.data)
        return dict(sorted(found.items()))

    def _item(self, key: str, value: object, convert: Callable[[str], _Value]) -> _Value:
        if type(value) not in (str, int):
            raise self.error(key, f"expected text, found {_kind(value)}", "Put it in quotes.")
        if "\0" in str(value):
            raise self.error(key, "it holds a NUL, which no argument or variable can")
        try:
            return convert(str(value))
        except BadInput as error:
            raise self.error(key, error.message, error.hint) from None


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    """TOML reads org.example.name as nested tables, but a label means it as one name."""
    for name, value in table.items():
        if isinstance(value, dict) and value and prefix.count(".") < _MAX_DEPTH:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _variable(name: str, value: str) -> dict[str, str]:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise BadInput("expected a name of letters, digits and underscores")
    return {name: value}


def _label(name: str, value: str) -> dict[str, str]:
    if name.startswith(labels.RESERVED):
        raise BadInput("patcher sets this label itself")
    if not re.fullmatch(r"[\w./-]+", name):
        raise BadInput("expected a name of letters, digits and . / _ -")
    return {name: value}


def _image_path(text: str) -> str:
    if not text.startswith("/") or not text.isprintable() or "/.wh." in text:
        raise BadInput(f"expected an absolute path in the image, found {text[:200]!r}")
    path = posixpath.normpath("/" + text.lstrip("/"))
    if len(path) > 1024 or max(len(part.encode()) for part in path.split("/")) > 200:
        raise BadInput("the path is too long")
    return path


def _file(path: Path, room: int) -> File:
    if not os.path.isfile(path):
        raise BadInput(f"there is no file {path}", "Write the image's path first: TO = FROM.")
    if path.stat().st_size > room:
        limit = f"the limit of {MAX_READ_BYTES >> 20} MiB"
        raise BadInput(f"{path} takes it past {limit}", "Mount large files when the image runs.")
    data = path.read_bytes()
    is_script = data.removeprefix(b"\xef\xbb\xbf").startswith(b"#!")
    if (is_script or path.suffix == ".sh") and (b"\r\n" in data or data[:1] == b"\xef"):
        raise BadInput(
            f"{path} has Windows line ends or a byte order mark, so Linux can't run it",
            "Save it as plain UTF-8, with LF.",
        )
    return File(data, 0o755 if is_script or path.stat().st_mode & 0o100 else 0o644)


def _kind(value: object) -> str:
    kinds: dict[type, str] = {str: "text", list: "a list", dict: "a table"}
    return kinds.get(type(value)) or str(value).lower()[:40]
