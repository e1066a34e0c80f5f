"""The folder in which images are remembered."""

import os
from pathlib import Path

from patcher.downloads.cache import cache_home

CACHE_FORMAT = 1


def image_cache() -> Path:
    chosen = os.environ.get("PATCHER_IMAGE_CACHE")
    return (Path(chosen).expanduser() if chosen else cache_home()) / f"images-{CACHE_FORMAT}"
