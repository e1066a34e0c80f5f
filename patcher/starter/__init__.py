"""Write a new overlay's first files, from the templates in this folder."""

import keyword
import re
from pathlib import Path

import jinja2

from patcher import extensions
from patcher.errors import BadInput
from patcher.patching.diffs import Diff


def start_overlay(name: str, extension: Path, diff: Path | None = None) -> tuple[Path, list[Path]]:
    """The overlay's folder, and its files. Nothing that exists is written over."""
    module = name.lower().replace("-", "_")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", module) or keyword.iskeyword(module):
        raise BadInput(
            f"{name[:80]!r} can't name an overlay, whose code Python imports by that name",
            "Use letters, digits and hyphens, as in request-log. --in DIR chooses the folder.",
        )
    name, home = extensions.overlay_name(name), extension / extensions.OVERLAYS.folder
    neighbours = {extensions.overlay_name(path.stem): path for path in home.glob("*")}
    if taken := (extensions.paths(extensions.OVERLAYS) | neighbours).get(name):
        raise BadInput(f"The name {name} is taken, by {taken}", "Choose another.")

    facts = {
        "name": name,
        "module": module,
        "package": Diff(diff.absolute()).package if diff else "vllm",
    }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("diff" if diff else "hook")),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
    )
    files = {
        path.removesuffix(".j2").replace("NAME", module): templates.get_template(path)
        for path in templates.list_templates()
    }
    contents = {path: template.render(facts).encode() for path, template in files.items()}
    contents |= {"changes.patch": diff.read_bytes()} if diff else {}
    folder = home / module
    for path, data in contents.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)
    return folder, [folder / path for path in contents]
