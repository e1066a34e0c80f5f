"""The steps of `image render`, and the first step of the Dockerfile that it writes."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from patcher.cli.building import plan_and_show
from patcher.cli.common import Console
from patcher.errors import BadInput, Unavailable
from patcher.image import labels
from patcher.image.formats import Settings, this_platform
from patcher.image.recipe import NEWLINE, Job, Recipe
from patcher.image.reference import (
    EngineImage,
    Reference,
    RegistryImage,
    parse_name,
    parse_reference,
)
from patcher.image.transfer import Access, opened
from patcher.targets import load_target
from patcher.tree.filesystem import Directory

if TYPE_CHECKING:
    from patcher.image.context import Base


def render_context(
    out: Console,
    recipe: Recipe,
    source: Reference,
    folder: Path,
    access: Access,
    *,
    name: str | None,
    unseen: bool,
) -> None:
    from patcher.image import context

    context.check_writable(folder)
    if name:
        parse_name(name)  # Refuses whatever could be more than a name in a Dockerfile.
    base, overlays = (_assume if unseen else _inspect)(out, recipe, source, access)
    if not (name or base.name):
        raise BadInput(f"{source} has no name for the Dockerfile's FROM", "Give one with --from.")
    parse_name(name or base.name)  # An archive may call its image anything.
    base = replace(base, name=name or base.name, platform=access.platform)
    tagged = map(parse_reference, recipe.tags)
    tags = [tag.name for tag in tagged if isinstance(tag, RegistryImage | EngineImage)]
    files = context.render(recipe, base, overlays, [*tags, recipe.default_tag][0], out.line)
    context.write(files, folder)

    runtime = f"Python {base.runtime.version} on {base.runtime.machine}"
    out.result.update(context=str(folder), written=list(files), run=files["run.sh"].decode())
    out.phase("Render", f"{', '.join(files)}: for {runtime}")
    out.result["pinned"] = is_pinned = "@" in base.name
    if not is_pinned:
        out.line(f"FROM {base.name} is not pinned. --from NAME@DIGEST would pin it.", "yellow")
    if recipe.needs_newline:
        out.line(f"A value has a line break, so the build needs build.sh's {NEWLINE}.", "yellow")
    out.conclude(f"Build it with {folder / 'build.sh'}. {folder / 'run.sh'} then runs:", "green")
    for line in out.result["run"].partition("exec ")[2].splitlines():
        out.line(line)


def plan_inside(out: Console, home: Path, folder: Path) -> None:
    job = msgspec.json.decode((home / Job.FILE).read_bytes(), type=Job)
    if job.recipe.needs_newline and os.environ.get(NEWLINE) != "\n":
        raise BadInput(
            "A value of the recipe has a line break, which a Dockerfile can't spell",
            f"Pass one as the build argument {NEWLINE}, as build.sh does.",
        )
    planned = plan_and_show(out, job.recipe, Directory(Path("/")), job.settings)
    folder.mkdir()
    (folder / "layer.tar").write_bytes(planned.layer)
    shutil.copy(home / "unpack.py", folder)


def _inspect(out: Console, recipe: Recipe, source: Reference, access: Access) -> tuple["Base", str]:
    """The plan is made here too, so that a mistake shows before the context is sent away."""
    from patcher.image.context import Base
    from patcher.image.rootfs import files_of
    from patcher.image.tool import runtime_of

    try:
        with opened(source, access) as stored, files_of(stored, out.line) as files:
            planned = plan_and_show(out, recipe, files, stored.settings)
            platform = stored.platform if stored.platform.architecture else this_platform()
            runtime = runtime_of(planned.base, platform.architecture)
    except Unavailable as error:
        error.hint = f"{error.hint} --unseen renders without reading the base.".strip()
        raise
    lineage = labels.Lineage(stored.name, stored.digest, len(stored.layers))
    base = Base(stored.name, runtime, stored.settings, lineage)
    return base, labels.applied(planned.changes.receipt)


def _assume(out: Console, recipe: Recipe, source: Reference, access: Access) -> tuple["Base", str]:
    from patcher.image.context import Base
    from patcher.image.tool import Runtime

    python = load_target(recipe.target).python
    major, minor = map(int, python.version.split("."))
    architecture = access.platform.architecture if access.platform else "amd64"
    name = getattr(source, "name", "")
    lineage = labels.Lineage(name, getattr(source, "digest", ""))
    out.line("The base is not read, so the patch and the command are checked only in the build.")
    return Base(
        name, Runtime(python.interpreter, (major, minor), architecture), Settings(), lineage
    ), ""
