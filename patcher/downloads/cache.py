"""Folders that take long to make, kept between runs."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def cache_home() -> Path:
    if chosen := os.environ.get("PATCHER_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "patcher"


def image_cache() -> Path:
    """The folder that caches images' layers. Its name ends with the number of its format."""
    chosen = os.environ.get("PATCHER_IMAGE_CACHE")
    return (Path(chosen).expanduser() if chosen else cache_home()) / "images-1"


def cached(name: str, recipe: str, build: Callable[[Path], None]) -> Path:
    """The folder for this recipe, built if no earlier run finished it."""
    folder = cache_home() / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    # A conda environment can't be moved, so it is built in place and then marked as whole.
    finished = folder / ".finished"
    if finished.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not finished.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            finished.touch()
    return folder
