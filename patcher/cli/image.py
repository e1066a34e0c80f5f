from pathlib import Path
from typing import Any

import click

from patcher.cli import offers
from patcher.cli.common import PATH, Console, console, extension_option, json_option, terminable
from patcher.cli.sources import access_for, image_options, no_cache_option
from patcher.errors import BadInput
from patcher.image.recipe import NEWLINE, Recipe
from patcher.image.recipe_file import load_recipe
from patcher.image.reference import Reference, parse_reference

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
    smoke: bool,
    rehearse: bool,
    model: Path | None,
    smoke_options: tuple[str, ...],
    as_json: bool,
    **choices: Any,
) -> None:
    """Patch a base, verify the result, and publish it.

    RECIPE is a name, such as corex, or a TOML file. SMOKE OPTIONS are those of `patcher smoke`,
    for --smoke or --rehearse.
    """
    from patcher.cli.building import printer, show_conclusion
    from patcher.image import pipeline

    with console(as_json) as out, terminable():
        recipe, source = _recipe_and_base(out, wanted, base)
        places, access = (
            pipeline.outputs_for(recipe, outputs),
            access_for(out, platform, plain_http),
        )
        smoke_out, gate = Console(to_stderr=True), None
        if smoke or rehearse:
            from patcher.cli.smoke import parse_gate

            gate = parse_gate(smoke_out, smoke_options, model, rehearse)
        elif model:
            raise BadInput("--model goes with --rehearse or --smoke")
        elif smoke_options:
            raise BadInput(f"{smoke_options[0]}: only --smoke takes more options, after `--`")
        job = pipeline.Build(recipe, source, places, access, gate=gate, **choices)
        out.result.update(builder=builder, outputs=[])
        run = pipeline.build_with_docker if builder == "docker" else pipeline.build_with_layer
        try:
            result = run(job, printer(out))
        finally:
            if smoke_out.result:
                out.result["smoke"] = smoke_out.as_json()
        show_conclusion(out, result, gate.report if gate else None)


@command.command()
@click.argument("wanted", metavar="RECIPE", shell_complete=offers.recipes)
@click.argument("folder", metavar="DIR", type=PATH)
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
    from patcher.cli.building import printer
    from patcher.image.rendering import render_context

    with console(as_json) as out, terminable():
        recipe, source = _recipe_and_base(out, wanted, base)
        access = access_for(out, platform, plain_http)
        start, files = render_context(
            recipe, source, folder, access, printer(out), name=name, unseen=unseen
        )
        script, is_pinned = files["run.sh"].decode(), "@" in start.name
        out.result.update(context=str(folder), written=list(files), run=script, pinned=is_pinned)
        runtime = f"Python {start.runtime.version} on {start.runtime.machine}"
        out.phase("Render", f"{', '.join(files)}: for {runtime}")
        if not is_pinned:
            out.line(f"FROM {start.name} is not pinned. --from NAME@DIGEST would pin it.", "yellow")
        if recipe.needs_newline:
            need = f"the build needs build.sh's {NEWLINE}"
            out.line(f"A value has a line break, so {need}.", "yellow")
        out.conclude(
            f"Build it with {folder / 'build.sh'}. {folder / 'run.sh'} then runs:", "green"
        )
        for line in script.partition("exec ")[2].splitlines():
            out.line(line)


@command.command()
@click.argument("source", metavar="IMAGE")
@click.argument("output", metavar="TO")
@image_options
@json_option
def copy(
    source: str, output: str, platform: str | None, plain_http: tuple[str, ...], as_json: bool
) -> None:
    """Publish a tested image under another name."""
    from patcher.cli.building import show_event
    from patcher.image.pipeline import copy_image

    with console(as_json) as out, terminable():
        old, new = parse_reference(source), parse_reference(output)
        show_event(out, copy_image(old, new, access_for(out, platform, plain_http)))


@command.command("plan-layer", hidden=True)
@click.argument("home", type=PATH)
@click.argument("folder", type=PATH)
def plan_layer(home: Path, folder: Path) -> None:
    """The first step of a rendered Dockerfile: plan on the root of the build's container."""
    from patcher.cli.building import printer
    from patcher.image.planning import plan_in_container

    with console() as out:
        plan_in_container(home, folder, printer(out))


def _recipe_and_base(out: Console, wanted: str, base: str | None) -> tuple[Recipe, Reference]:
    recipe = load_recipe(wanted)
    if not (base or recipe.base):
        raise BadInput(f"{recipe.origin}: base: missing", "Give it there, or with --base.")
    source = parse_reference(base or recipe.base)
    out.result.update(recipe=recipe.name, base=str(source))
    out.phase("Recipe", f"{recipe.name}, on {source}")
    return recipe, source
