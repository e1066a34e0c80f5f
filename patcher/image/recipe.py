"""A recipe, with all that it extends merged in and its files read."""

import re
import shlex
from typing import ClassVar

import msgspec

from patcher.image.formats import ContainerConfig
from patcher.tree.filesystem import File

SHELL = "/bin/bash"  # Vendors' environment scripts are written for bash.
NEWLINE = "PATCHER_NEWLINE"  # A build argument: ENV and LABEL have no escape for a line break.


class Recipe(msgspec.Struct, frozen=True):
    name: str
    origin: str  # The recipe's file, for messages.
    target: str = ""
    base: str = ""
    tags: tuple[str, ...] = ()
    overlays: tuple[str, ...] = ()  # Names, or the absolute paths of folders and diffs.
    without: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    fallback_command: tuple[str, ...] = ()  # For an image that doesn't get our Qwen3.5 model.
    source: str = ""
    workdir: str = ""
    concurrency: int = 1
    environment: dict[str, str] = {}
    labels: dict[str, str] = {}
    files: dict[str, File] = {}  # By their paths in the image.

    @property
    def cmd(self) -> list[str]:
        return self.sourcing(self.command)

    @property
    def default_tag(self) -> str:
        return "-".join(["patcher", *re.findall("[a-z0-9]+", self.name.lower())]) + ":latest"

    @property
    def needs_newline(self) -> bool:
        return any("\n" in value for value in (*self.environment.values(), *self.labels.values()))

    def sourcing(self, command: tuple[str, ...]) -> list[str]:
        """Wrap a command so that `source` runs first. Arguments added later still reach it."""
        if not self.source:
            return list(command)
        script = f'. {shlex.quote(self.source)}; exec {shlex.join(command)} "$@"'
        return [SHELL, "-c", script, "bash"]


class Job(msgspec.Struct, frozen=True):
    """What a build context tells the copy of patcher that it carries."""

    FILE: ClassVar[str] = "job.json"

    recipe: Recipe
    settings: ContainerConfig  # The base image's config.
