"""Choose between a recipe's two commands: the one for our Qwen3.5 model, and its fallback."""

import msgspec

from patcher import extensions
from patcher.image.recipe import Recipe
from patcher.image.recipe_file import load_recipe
from patcher.image.reference import Reference, parse_reference
from patcher.progress import Progress
from patcher.tree.abilities import OUR_MODEL


def settled(recipe: Recipe, overlays: str, progress: Progress = lambda line: None) -> Recipe:
    """The recipe with one command, for an image with that value of the `overlays` label."""
    command = recipe.command
    if OUR_MODEL not in overlays.split(",") and recipe.fallback_command not in ((), command):
        command = recipe.fallback_command
        progress(f"Without {OUR_MODEL}, the command takes the recipe's fallback_arguments.")
    return msgspec.structs.replace(recipe, command=command, fallback_command=())


def settled_unseen(recipe: Recipe, base: Reference, progress: Progress) -> Recipe:
    """Only the built-in recipes' bases are known to have no model of their own."""
    stock = (load_recipe(str(it.path)) for it in extensions.built_in(extensions.RECIPES).values())
    is_stock = any(base == parse_reference(known.base) for known in stock)
    has_ours = OUR_MODEL in recipe.overlays or (is_stock and OUR_MODEL not in recipe.without)
    return settled(recipe, OUR_MODEL if has_ours else "", progress)
