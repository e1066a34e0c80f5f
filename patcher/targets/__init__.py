"""What patcher knows of each vendor: one TOML file for each, here or in an extension."""

import functools
import re
from pathlib import Path
from typing import Any, get_args

from msgspec.structs import replace

from patcher import extensions
from patcher.errors import BadInput
from patcher.resources import data_folder
from patcher.targets.tables import IN_WORDS, TABLES, Container, Log, Marks, Protect, Target
from patcher.tomlfiles import convert, read_toml

__all__ = ["ASSUMED", "GENERIC", "Container", "Log", "Marks", "Protect", "Target"]
__all__ += ["all_targets", "load_target", "read_target", "target_from", "usable_targets"]

GENERIC = "generic"  # The target of a tree that has no vendor's marks.
ASSUMED = "corex"  # The target of a server whose vendor nothing tells.
_ALWAYS = Protect(sealed=("*.so", "*.so.*", "torch", "triton"), guarded=("_custom_ops.py",))
# vLLM, torch and argparse write these on any card. The first ends the name of each engine's error.
_ALWAYS_BAD = ("EngineDeadError", "CUDA out of memory", "unrecognized arguments")
_MANUAL = "docs/targets.md lists the keys."


def read_target(path: Path) -> Target:
    """The target of one file, named after it, with what every target has added."""
    return target_from(read_toml(path), path.stem.lower(), path)


def target_from(document: dict[str, Any], name: str, path: Path) -> Target:
    """`path` is where the document was read, for messages."""
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        raise BadInput(
            f"{path}: a target's name is letters, digits and hyphens", "Rename the file."
        )
    try:
        own = convert(document, Target, path, TABLES, _MANUAL)
    except BadInput as error:
        raise BadInput(_in_words(error.message), error.hint) from None
    if own.name.lower() not in ("", name):
        raise BadInput(f"{path}: name: a target is named after its file", "Leave the key out.")
    vendors = Protect((*own.protect.kernels, *own.protect.hashed_packages, *own.marks.packages))
    return replace(
        own,
        name=name,
        document=None if name in extensions.built_in(extensions.TARGETS) else document,
        overlays=tuple(dict.fromkeys((*_common_overlays(), *own.overlays))),
        protect=own.protect.joined(vendors, _ALWAYS),
        log=replace(own.log, bad=tuple(dict.fromkeys((*own.log.bad, *_ALWAYS_BAD)))),
    )


def _in_words(message: str) -> str:
    for kind, words in IN_WORDS.items():
        message = message.replace(f"`str` matching regex {get_args(kind)[1].pattern!r}", words)
    return message


@functools.cache
def _common_overlays() -> tuple[str, ...]:
    """The overlays that common.toml lists, and the mend of each built-in trap."""
    traps = extensions.built_in(extensions.TRAPS)
    mends = [name for name in extensions.built_in(extensions.OVERLAYS) if name in traps]
    return (*read_toml(data_folder("overlays") / "common.toml")["overlays"], *mends)


@functools.cache
def _built_in() -> dict[str, Target]:
    found = extensions.built_in(extensions.TARGETS)
    return {name: read_target(path) for name, (path, _) in found.items()}


def all_targets() -> dict[str, Target]:
    own = {name: read_target(path) for name, path in extensions.users(extensions.TARGETS).items()}
    return _built_in() | own if own else _built_in()


def usable_targets() -> dict[str, Target]:
    """For work whose target is settled, which a missing or faulty extension must not stop."""
    try:
        return all_targets()
    except BadInput:
        return _built_in()


def load_target(name: str) -> Target:
    try:
        return all_targets()[name.lower()]
    except KeyError:
        known = ", ".join(all_targets())
        raise BadInput(f"There is no target {name!r}", f"Choose from: {known}.") from None
