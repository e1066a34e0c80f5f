from pathlib import Path
from typing import Any

import click

from patcher.cli import offers
from patcher.cli.common import Console, console, extension_option, json_option, terminable
from patcher.cli.sources import access_for, image_options, no_cache_option
from patcher.errors import BadInput
from patcher.image.recipe import Recipe
from patcher.image.recipe_file import load_recipe
from patcher.image.reference import ArchiveImage, Reference, parse_reference

_base_option = click.option(
    "--base", metavar="IMAGE", help="The image to start from, in place of the recipe's."
)


@click.group("image")
def command() -> None:
    """Build a patched image from a recipe.

    IMAGE is docker://HOST/NAME:TAG (or a bare name), docker-daemon:NAME:TAG, docker-archive:FILE
    or oci:DIR:TAG. RECIPE is a built-in, such as corex, or a TOML file.
    """


@command.command()
@click.argument("wanted", metavar="RECIPE", shell_complete=offers.recipes)
@_base_option
@click.option(
    "--output",
    "outputs",
    multiple=True,
    metavar="IMAGE",
    help="Where to publish. Default: the recipe's tags.",
)
@click.option(
    "--builder",
    type=click.Choice(["layer", "docker"], case_sensitive=False),
    default="layer",
    show_default=True,
    help="layer needs no engine and no root. docker also loads the modules in the new image.",
)
@image_options
@no_cache_option
@click.option("--thin", is_flag=True, help="Leave the base's layers out of a docker-archive.")
@click.option(
    "--skip-import",
    is_flag=True,
    help="For the Docker builder: don't load the modules, if that needs a card.",
)
@click.option("--smoke", is_flag=True, help="Publish only if `smoke --image` passes.")
@click.option(
    "--rehearse",
    is_flag=True,
    help="Publish only if the image's own launch, run on the CPU, is no worse than on its base.",
)
@click.option(
    "--model",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="The model for --smoke, or for --rehearse, which shrinks a large Qwen3.5.",
)
@extension_option
@json_option
@click.argument("smoke_options", nargs=-1, metavar="[-- SMOKE OPTIONS]")
def build(
    wanted: str,
    base: str | None,
    outputs: tuple[str, ...],
    builder: str,
    platform: str | None,
    plain_http: tuple[str, ...],
    as_json: bool,
    **choices: Any,
) -> None:
    """Patch a base, verify the result, and publish it.

    RECIPE is a name, such as corex, or a TOML file. SMOKE OPTIONS are those of `patcher smoke`,
    for --smoke or --rehearse.
    """
    from patcher.cli.building import Build, with_docker, with_layer
    from patcher.image.transfer import check_output

    with console(as_json) as out, terminable():
        recipe, source = _recipe_and_base(out, wanted, base)
        named = outputs or recipe.tags or [f"docker-daemon:{recipe.default_tag}"]
        places = [_named(parse_reference(text), recipe) for text in named]
        job = Build(recipe, source, places, access_for(out, platform, plain_http), **choices)
        job.check_smoke_options()
        for place in places:
            check_output(place, source, thin=job.thin)
        out.result.update(builder=builder, outputs=[])
        (with_docker if builder == "docker" else with_layer)(out, job)


@command.command()
@click.argument("wanted", metavar="RECIPE", shell_complete=offers.recipes)
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@_base_option
@click.option("--from", "name", metavar="NAME", help="The base's name where the build will run.")
@click.option("--unseen", is_flag=True, help="Don't read the base: take it to be the target's own.")
@image_options
@extension_option
@json_option
def render(
    wanted: str,
    folder: Path,
    base: str | None,
    name: str | None,
    unseen: bool,
    platform: str | None,
    plain_http: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write a Dockerfile and all that it needs.

    DIR also gets scripts that build and run the image.
    """
    from patcher.cli.rendering import render_context

    with console(as_json) as out, terminable():
        recipe, source = _recipe_and_base(out, wanted, base)
        access = access_for(out, platform, plain_http)
        render_context(out, recipe, source, folder, access, name=name, unseen=unseen)


@command.command()
@click.argument("source", metavar="IMAGE")
@click.argument("output", metavar="TO")
@image_options
@json_option
def copy(
    source: str, output: str, platform: str | None, plain_http: tuple[str, ...], as_json: bool
) -> None:
    """Publish a tested image under another name."""
    from patcher.cli.building import show_published
    from patcher.image.transfer import check_output, opened, publish

    with console(as_json) as out, terminable():
        old, new = parse_reference(source), parse_reference(output)
        check_output(new, old)
        access = access_for(out, platform, plain_http)
        with opened(old, access) as image:
            show_published(out, new, publish(image, new, access))


@command.command("plan-layer", hidden=True)
@click.argument("home", type=click.Path(path_type=Path))
@click.argument("folder", type=click.Path(path_type=Path))
def plan_layer(home: Path, folder: Path) -> None:
    """The first step of a rendered Dockerfile: plan on the root of the build's container."""
    from patcher.cli.rendering import plan_inside

    with console() as out:
        plan_inside(out, home, folder)


def _recipe_and_base(out: Console, wanted: str, base: str | None) -> tuple[Recipe, Reference]:
    recipe = load_recipe(wanted)
    if not (base or recipe.base):
        raise BadInput(f"{recipe.origin}: base: missing", "Give it there, or with --base.")
    source = parse_reference(base or recipe.base)
    out.result.update(recipe=recipe.name, base=str(source))
    out.phase("Recipe", f"{recipe.name}, on {source}")
    return recipe, source


def _named(place: Reference, recipe: Recipe) -> Reference:
    """Without a name, `docker load` would leave an image that only its id can reach."""
    if isinstance(place, ArchiveImage) and not place.name:
        return ArchiveImage(place.path, recipe.default_tag)
    return place
