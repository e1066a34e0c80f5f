"""Plan a recipe on a base, whether that is a set of layers or the root of a build container."""

from dataclasses import dataclass

from patcher.errors import BadInput
from patcher.image.formats import Settings
from patcher.image.layer import write_layer
from patcher.image.recipe import Recipe
from patcher.image.starting import check_start
from patcher.launch import LaunchCheck
from patcher.patching import patch
from patcher.patching.catalog import Catalog, select
from patcher.patching.detect import System, detect
from patcher.patching.history import History
from patcher.patching.plan import ChangeSet
from patcher.targets import load_target
from patcher.tree.filesystem import Filesystem, Layered


@dataclass(frozen=True)
class Planned:
    base: System
    changes: ChangeSet
    catalog: Catalog
    launch: list[LaunchCheck]
    layer: bytes  # A plain tar archive.


def plan_image(recipe: Recipe, files: Filesystem, settings: Settings) -> Planned:
    """A base that is patched already is planned from its vendor's files, as `apply` does."""
    target, history = load_target(recipe.target), History(files)
    base = detect(history.vendor_tree, target)
    try:
        selection = select(target, recipe.overlays, recipe.without)
    except BadInput as error:
        raise BadInput(f"{recipe.origin}: overlays: {error.message}", error.hint) from None
    changes = patch.prepare(history, base, selection, force=False, extras=recipe.files)
    steps = history.steps_to(changes.files)
    launch = check_start(recipe, settings, Layered(files, steps))
    return Planned(base, changes, selection.catalog, launch, write_layer(files, steps))
