"""What patcher knows of each vendor: one TOML file in this folder for each."""

import functools
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from patcher.errors import BadInput
from patcher.resources import data_folder
from patcher.tomlfiles import convert, read_toml

GENERIC = "generic"  # The target of a tree that has no vendor's marks.
_ALWAYS_SEALED = ("*.so", "*.so.*", "torch", "triton")


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Marks(_Table, frozen=True):
    paths: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()  # Installed, or imported by vLLM's table of kernels.
    version: str = ""  # A part of vLLM's version.


class Python(_Table, frozen=True):
    interpreter: str = "/usr/bin/python3"
    version: str = "3.10"  # Assumed where the root doesn't show its own.
    sites: tuple[str, ...] = ()  # The image's PYTHONPATH.
    libraries: tuple[str, ...] = ()  # The image's LD_LIBRARY_PATH.


class Protect(_Table, frozen=True):
    sealed: tuple[str, ...] = ()  # Names of files and folders that are never written.
    kernels: tuple[str, ...] = ()  # Names that make an image kernel-equipped.
    kernel_folders: tuple[str, ...] = ()  # Where kernels may be, besides among the packages.
    hashed_packages: tuple[str, ...] = ()
    guarded: tuple[str, ...] = ()  # Files of vLLM that only a declared edit may touch.


class Log(_Table, frozen=True):
    bad: tuple[str, ...] = ()  # Text that no healthy server logs.
    kernels: dict[str, tuple[str, ...]] = {}  # What each kernel has logged once it has served.


class Container(_Table, frozen=True):
    devices: tuple[str, ...] = ()
    mounts: tuple[str, ...] = ()  # Folders of the host that the driver needs, at the same paths.
    privileged: bool = False
    ipc: str | None = None
    model: str = "/model"
    port: int = 8000


class Target(_Table, frozen=True):
    format: Literal[1]
    vendor: str
    overlays: tuple[str, ...] = ()  # A file lists those besides the common ones.
    marks: Marks = Marks()
    python: Python = Python()
    protect: Protect = Protect()
    log: Log = Log()
    container: Container = Container()
    name: str = ""


def read_target(path: Path) -> Target:
    """The target of one file, named after it, with what every target has added."""
    tables = (Target, Marks, Python, Protect, Log, Container)
    own = convert(read_toml(path), Target, path, tables, "docs/targets.md lists the keys.")
    sealed = tuple(dict.fromkeys((*own.protect.sealed, *_ALWAYS_SEALED)))
    return replace(
        own,
        name=path.stem.lower(),
        overlays=tuple(dict.fromkeys((*_common_overlays(), *own.overlays))),
        protect=replace(own.protect, sealed=sealed),
    )


@functools.cache
def _common_overlays() -> tuple[str, ...]:
    return tuple(read_toml(data_folder("overlays") / "common.toml")["overlays"])


@functools.cache
def all_targets() -> dict[str, Target]:
    targets = map(read_target, sorted(Path(__file__).parent.glob("*.toml")))
    return {target.name: target for target in targets}


def load_target(name: str) -> Target:
    try:
        return all_targets()[name.lower()]
    except KeyError:
        known = ", ".join(all_targets())
        raise BadInput(f"There is no target {name!r}", f"Choose from: {known}.") from None
