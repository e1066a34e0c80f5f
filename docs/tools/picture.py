"""A picture of what `patcher apply` prints for a sandbox."""

import io
import re
import tempfile
from pathlib import Path

from click.testing import CliRunner
from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from patcher.cli import main

HOME = "/home/you"  # Stands for the scratch folder, here and in the manual's pages.
_TITLE = "A sandbox of published wheels: no vendor's code, and no card"
_COLUMNS = 118
_SHOWN = re.compile(r"\b(chat-api|prefix-attention|qwen3-5-m\w+|qwen3-\w+-parser):")
_THEME = TerminalTheme(
    background=(22, 27, 34),
    foreground=(215, 222, 230),
    normal=[(0, 0, 0), (255, 123, 114), (86, 211, 100), (227, 179, 65)] + [(215, 222, 230)] * 4,
)
# rich's own frame fetches a font from the web.
_FRAME = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px Menlo, Consolas, "DejaVu Sans Mono", monospace }}
.{unique_id}-title {{ font: 18px sans-serif }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def real_output() -> str:
    with tempfile.TemporaryDirectory() as folder:
        root = f"{folder}/sandbox"
        for words in (["sandbox", root], ["apply", "--root", root]):
            result = CliRunner().invoke(main, words, color=True, catch_exceptions=False)
            assert result.exit_code == 0, result.output
        return result.output.replace(str(Path(folder).resolve()), HOME)


def draw(output: str) -> str:
    """Most overlays are left out, and a line says so."""
    lines = list(Text.from_ansi(output.rstrip()).split())
    applied = [line for line in lines if line.plain.split()[0] in ("applied", "guarded", "skipped")]
    hidden = [line for line in applied if not _SHOWN.search(line.plain)]
    lines.insert(lines.index(applied[-1]), Text(f"{' ' * 8}[{len(hidden)} more lines]", "dim"))

    console = Console(file=io.StringIO(), record=True, width=_COLUMNS)
    console.print(Text("$ patcher apply --root sandbox", "bold"))
    for line in lines:
        if line not in hidden:
            console.print(line, no_wrap=True, overflow="ellipsis")
    return console.export_svg(title=_TITLE, theme=_THEME, code_format=_FRAME, unique_id="apply")
