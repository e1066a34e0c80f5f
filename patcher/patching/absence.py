"""Why a root seems to hold no vLLM, and what to give as the root instead."""

import posixpath
from collections.abc import Iterable

from patcher.errors import DoesNotFit
from patcher.targets import Target
from patcher.tree.filesystem import BrokenLink, Filesystem
from patcher.tree.sites import editable_sources, is_folder

_NOT_FOUND = "No vLLM was found in this root"
_NOT_IMAGES = ("/proc", "/sys", "/dev", "/mnt", "/media")
_NEARBY = ("", "/*", "/lib*/python3*/*-packages", "/*/lib*/python3*/*-packages")


def refuse_broken_links(files: Filesystem, places: Iterable[str]) -> None:
    """A vLLM behind a link out of the root would be left unpatched without a word."""
    for place in places:
        try:
            files.resolve(place)
        except BrokenLink as error:
            raise DoesNotFit(f"vLLM can't be reached: {error.message}", error.hint) from None


def no_vllm(files: Filesystem, sites: list[str], targets: list[Target]) -> DoesNotFit:
    refuse_broken_links(files, (site for target in targets for site in target.python.sites))
    if files.find("/__init__.py") and any(map(files.entry, ("/model_executor", "/entrypoints"))):
        return DoesNotFit(
            f"{_NOT_FOUND}, which is the vllm/ package itself",
            "Give the folder above it as --root.",
        )
    for folder, pointer in editable_sources(files, sites).items():
        if "vllm" in posixpath.basename(pointer).lower() and not is_folder(files, folder):
            return DoesNotFit(
                f"{_NOT_FOUND}\n  {pointer} leads to {folder}, which the root doesn't have",
                "An editable install keeps its code there. Give that folder as --root.",
            )
    message = f"{_NOT_FOUND}\n  sought: vllm/__init__.py\n  looked: {', '.join(sites)}"
    if strays := _strays(files):
        return DoesNotFit(
            f"{message}\n  found:  {', '.join(strays[:5])}, where no Python is known to look",
            "Give the folder that holds that vllm/ as --root, or name it in a target's `sites`.",
        )
    for target in targets:
        for package in target.marks.packages:
            if any(files.find(f"{site}/{package}/__init__.py") for site in sites):
                return DoesNotFit(
                    f"{message}\n  found:  only {package}, of {target.vendor}",
                    "Overlays patch vLLM itself. Give a root that holds the vLLM used with it.",
                )
    return DoesNotFit(
        message,
        "--root is the top of the image's filesystem: the folder that holds usr/. "
        "A virtual environment or a source checkout will also do.",
    )


def _strays(files: Filesystem) -> list[str]:
    tops = [top for top in files.glob("/*") if top not in _NOT_IMAGES]
    patterns = (f"{top}{below}/vllm/__init__.py" for top in tops for below in _NEARBY)
    return [posixpath.dirname(path) for pattern in patterns for path in files.glob(pattern)]
