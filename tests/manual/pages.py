"""The manual's pages, as a Markdown parser reads them."""

import functools
import re
from dataclasses import dataclass, field
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support import REPOSITORY


@dataclass(frozen=True)
class Block:
    page: str
    section: str  # The anchor of the heading above it.
    line: int
    language: str
    title: str | None  # The file to save it as, from ```toml title="NAME".
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def steps(self):
        """Each command of a `console` block, and the output that is shown under it."""
        step = r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)"
        return re.findall(step, self.text, re.MULTILINE)

    @property
    def script(self):
        return "\n".join(c for c, _ in self.steps()) if self.language == "console" else self.text


@dataclass
class Page:
    path: Path
    anchors: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    code: list[str] = field(default_factory=list)  # Within a line of text.
    blocks: list[Block] = field(default_factory=list)


@functools.cache
def read(path):
    page = Page(path)
    tokens = MarkdownIt("commonmark").enable("table").parse(path.read_text(encoding="utf-8"))
    for before, token in zip([None, *tokens], tokens, strict=False):
        if before and before.type == "heading_open":
            page.anchors.append(_anchor(token, page.anchors))
        if token.type in ("fence", "code_block"):
            language, title = re.match(r'(\w*)(?: title="(.*)")?', token.info).groups()
            place = (path.name, page.anchors[-1], token.map[0] + 1)
            page.blocks.append(Block(*place, language, title, token.content))
        for child in token.children or ():
            if child.type == "code_inline":
                page.code.append(child.content)
            elif link := child.attrs.get("href") or child.attrs.get("src"):
                page.links.append(link)
    return page


def _anchor(heading, earlier):
    """As GitHub makes one."""
    text = "".join(child.content for child in heading.children).lower()
    stem = re.sub(r"[^\w -]", "", text).replace(" ", "-")
    return next(a for a in (stem, *(f"{stem}-{n}" for n in range(1, 99))) if a not in earlier)


PAGES = {p.name: read(p) for p in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]}
BLOCKS = [block for page in PAGES.values() for block in page.blocks]
