"""Write a build context for a recipe, from what can be learnt of its base."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from patcher.errors import BadInput, Unavailable
from patcher.image import context, labels
from patcher.image.context import Base
from patcher.image.events import Notify
from patcher.image.fallback import settled, settled_unseen
from patcher.image.formats import ContainerConfig, this_platform
from patcher.image.planning import plan_image
from patcher.image.recipe import Recipe
from patcher.image.reference import (
    DaemonImage,
    Reference,
    RegistryImage,
    parse_name,
    parse_reference,
)
from patcher.image.rootfs import files_of
from patcher.image.stored import Access
from patcher.image.tool import Runtime, runtime_of
from patcher.image.transfer import opened
from patcher.targets import load_target


class Rendered(NamedTuple):
    base: Base
    files: dict[str, bytes]


def render_context(
    recipe: Recipe,
    source: Reference,
    folder: Path,
    access: Access,
    notify: Notify,
    *,
    name: str | None = None,
    unseen: bool = False,
) -> Rendered:
    """`name` is the base's name for FROM. With `unseen`, the base is not read."""
    context.check_writable(folder)
    if name:
        parse_name(name)  # Refuses whatever could be more than a name in a Dockerfile.
    if unseen:
        notify("The base is not read, so the patch and the command are checked only in the build.")
        base, overlays = _assume(recipe, source, access), ""
        recipe = settled_unseen(recipe, source, notify)
    else:
        base, overlays = _inspect(recipe, source, access, notify)
        recipe = settled(recipe, overlays, notify)
    if not (name := name or base.name):
        raise BadInput(f"{source} has no name for the Dockerfile's FROM", "Give one with --from.")
    parse_name(name)  # An archive may call its image anything.
    base = replace(base, name=name, platform=access.platform)
    tagged = map(parse_reference, recipe.tags)
    tags = [tag.name for tag in tagged if isinstance(tag, RegistryImage | DaemonImage)]
    files = context.render(recipe, base, overlays, [*tags, recipe.default_tag][0], notify)
    context.write(files, folder)
    return Rendered(base, files)


def _inspect(recipe: Recipe, source: Reference, access: Access, notify: Notify) -> tuple[Base, str]:
    """Read the base and plan on it, so that a mistake shows before the context is sent away."""
    try:
        with opened(source, access) as stored, files_of(stored, notify) as files:
            plan = plan_image(recipe, files, stored.settings, notify)
            platform = stored.platform if stored.platform.architecture else this_platform()
            runtime = runtime_of(plan.base, platform.architecture)
    except Unavailable as error:
        error.hint = f"{error.hint} --unseen renders without reading the base.".strip()
        raise
    lineage = labels.BaseLabels(stored.name, stored.digest, len(stored.layers))
    return Base(stored.name, runtime, stored.settings, lineage), plan.overlays


def _assume(recipe: Recipe, source: Reference, access: Access) -> Base:
    python = load_target(recipe.target).python
    major, minor = map(int, python.version.split("."))
    architecture = access.platform.architecture if access.platform else "amd64"
    runtime = Runtime(python.interpreter, (major, minor), architecture)
    lineage = labels.BaseLabels(getattr(source, "name", ""), getattr(source, "digest", ""))
    return Base(lineage.name, runtime, ContainerConfig(), lineage)
