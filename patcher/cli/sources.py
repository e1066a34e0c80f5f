"""Where a command reads a tree from: --root or --image."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from patcher.cli.common import PATH, Console, stacked
from patcher.errors import BadInput
from patcher.tree.filesystem import Filesystem

if TYPE_CHECKING:
    from patcher.image.rootfs import ImageFiles
    from patcher.image.stored import Access, StoredImage

no_cache_option = click.option(
    "--no-cache", "fresh", is_flag=True, help="Read every layer anew, even if it is cached."
)
image_options = stacked(
    click.option(
        "--platform",
        metavar="OS/ARCH",
        help="Which to take of an image that has several. Default: this machine's.",
    ),
    click.option(
        "--plain-http", multiple=True, metavar="HOST", help="Reach this registry without TLS."
    ),
)
source_options = stacked(
    click.option(
        "--root",
        type=PATH,
        metavar="DIR",
        help="The top of the image's filesystem. Links resolve inside it.  [default: /]",
    ),
    click.option(
        "--image", metavar="IMAGE", help="Read an image in place of a root, without unpacking it."
    ),
    image_options,
    no_cache_option,
)


def access_for(out: Console, platform: str | None, plain_http: tuple[str, ...] = ()) -> "Access":
    from patcher.image.formats import parse_platform
    from patcher.image.stored import Access

    hosts = [host.lower() for host in plain_http]
    return Access(out.line, parse_platform(platform) if platform else None, hosts)


@dataclass(frozen=True)
class Source:
    root: Path | None = None
    image: str | None = None
    platform: str | None = None
    plain_http: tuple[str, ...] = ()
    fresh: bool = False

    def __str__(self) -> str:
        from patcher.image.reference import parse_reference

        return str(self.root or "/" if self.image is None else parse_reference(self.image))

    def paired_with(self, other: str) -> tuple["Source", "Source"]:
        """This source, and the folder or image `other`. Image options go with the images."""
        if Path(other).is_dir() and other:
            return self, Source(Path(other))
        # Only a tag, a digest or a transport tells an image from a mistyped folder.
        if other.startswith(("/", ".")) or not (":" in other or "@" in other):
            raise BadInput(
                f"--against {other} is not a folder",
                "For an image, write NAME:TAG, oci:DIR, docker-archive:FILE or docker-daemon:NAME.",
            )
        first = Source(self.root) if self.image is None else self
        return first, replace(self, root=None, image=other)

    @contextlib.contextmanager
    def files(self, out: Console) -> Iterator[Filesystem]:
        if self.image is not None:
            with self.layers(out) as (_, files):
                yield files
            return
        from patcher.cli.phases import show_init
        from patcher.patching.init import init

        if self.platform or self.plain_http or self.fresh:
            raise BadInput("--platform, --plain-http and --no-cache go with --image")
        with init(self.root or Path("/"), writing=False) as run:
            show_init(out, run)
            yield run.root

    @contextlib.contextmanager
    def layers(self, out: Console) -> Iterator[tuple["StoredImage", "ImageFiles"]]:
        from patcher.image.reference import parse_reference
        from patcher.image.rootfs import files_of
        from patcher.image.transfer import opened

        if self.root:
            raise BadInput("Give either --root or --image")
        reference = parse_reference(self.image or "")
        out.phase("Init", str(reference))
        with (
            opened(reference, access_for(out, self.platform, self.plain_http)) as stored,
            files_of(stored, out.line, fresh=self.fresh) as files,
        ):
            show_image(out, str(reference), stored, files)
            yield stored, files


def show_image(out: Console, name: str, stored: "StoredImage", files: "ImageFiles") -> None:
    out.result.update(root=None, recovered=None, image=name, labels=stored.settings.labels or {})
    out.result.update(digest=stored.digest, platform=str(stored.platform))
    out.line(f"{stored.digest}, for {stored.platform}")
    if known := sum(layer.was_cached for layer in files.layers):
        out.line(f"{known} of its {len(files.layers)} layers were known by their digests")
