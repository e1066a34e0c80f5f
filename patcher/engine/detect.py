"""Detect: find what a root holds, from its files alone."""

import fnmatch
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from patcher.errors import DoesNotFit
from patcher.targets import GENERIC, Target, all_targets, load_target
from patcher.tree.filesystem import BrokenLink, Filesystem
from patcher.tree.installation import Installation, find_installations, find_sites
from patcher.tree.modules import PACKAGES


@dataclass(frozen=True)
class Image:
    files: Filesystem
    sites: list[str]
    installations: list[Installation]
    target: Target
    evidence: list[str]  # What shows that the root is that target's.

    def installed(self, package: str) -> list[Installation]:
        """Where the vendor's own folders hold a vLLM, any other in the root is someone else's."""
        found = [item for item in self.installations if item.package == package]
        if package != "vllm":
            return found
        homes = {f"{site}/vllm" for site in self.target.python.sites}
        theirs = [item for item in found if homes & set(item.reached_as)]
        version = self.target.marks.version
        theirs += [i for i in found if theirs and version and version in (i.version or "")]
        return [item for item in found if not theirs or item in theirs]

    def require_target(self) -> Target:
        return self.target

    @cached_property
    def interpreter(self) -> str | None:
        candidates = [self.target.python.interpreter, "/usr/local/bin/python3", "/usr/bin/python3"]
        return next((path for path in candidates if self.files.find(path)), None)

    @cached_property
    def python(self) -> tuple[int, int] | None:
        """The image's Python version: from vLLM's place, the interpreter, or the target."""
        clues = [found.path for found in self.installed("vllm")]
        clues += [self.files.resolve(self.interpreter)] if self.interpreter else []
        clues += [found.path for found in self.installations]
        clues += [f"python{self.target.python.version}"]
        versions = filter(None, (re.search(r"python3\.(\d+)", clue) for clue in clues))
        return next(((3, int(found[1])) for found in versions), None)

    @cached_property
    def sealed(self) -> list[str]:
        """The sealed files that are hashed. torch and triton are too large, and only sealed."""
        protect = self.target.protect
        found = [
            path
            for vllm in self.installed("vllm")
            for path in self.files.walk(vllm.path)
            if any_part_matches(posixpath.relpath(path, vllm.path), protect.sealed)
        ]
        folders = [path for pattern in protect.kernel_folders for path in self.files.glob(pattern)]
        for folder in (*self.sites, *folders):
            for name in (*protect.kernels, *protect.hashed_packages):
                for path in self.files.children(folder, name):
                    found += [path] if self.files.find(path) else self.files.walk(path)
        # Python writes bytecode of its own accord.
        real = {self.files.resolve_parent(path) for path in found if "/__pycache__/" not in path}
        return sorted(real)

    @cached_property
    def kernels(self) -> list[str]:
        """The vendor's own model kernels. An image that has any is kernel-equipped."""
        names = self.target.protect.kernels
        return [path for path in self.sealed if any_part_matches(self.below_site(path), names)]

    @cached_property
    def guarded(self) -> list[str]:
        names = self.target.protect.guarded
        return [
            self.files.resolve_parent(f"{vllm.path}/{name}")
            for vllm in self.installed("vllm")
            for name in names
            if vllm.has(name)
        ]

    def below_site(self, path: str) -> str:
        """The part of a path that names a package and its files, not the place of installation."""
        homes = (posixpath.dirname(found.path) + "/" for found in self.installations)
        return min((path.removeprefix(home) for home in homes), key=len)


def detect(files: Filesystem, target: Target | None = None) -> Image:
    candidates = [target] if target else list(all_targets().values())
    sites = find_sites(files, (site for known in candidates for site in known.python.sites))
    installations = [
        found for package in PACKAGES for found in find_installations(files, sites, package)
    ]
    vllms = [found for found in installations if found.package == "vllm"]
    _refuse_broken_links(files, sites, candidates, found_vllm=bool(vllms))
    if not vllms:
        raise DoesNotFit(
            "No vLLM was found in this root\n"
            f"  sought: vllm/__init__.py\n  looked: {', '.join(sites)}",
            "--root is the top of the image's filesystem: the folder that holds usr/.",
        )
    for known in candidates:
        if evidence := list(_evidence(files, sites, vllms, known)):
            return Image(files, sites, installations, known, evidence)
    return Image(files, sites, installations, target or load_target(GENERIC), [])


def any_part_matches(path: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.filter(path.split("/"), pattern) for pattern in patterns)


def _refuse_broken_links(
    files: Filesystem, sites: list[str], targets: list[Target], *, found_vllm: bool
) -> None:
    """A vLLM behind a link out of the root would be left unpatched without a word."""
    places = [posixpath.join(site, "vllm/__init__.py") for site in sites]
    if not found_vllm:
        places += [site for target in targets for site in target.python.sites]
    for place in places:
        try:
            files.resolve(place)
        except BrokenLink as error:
            raise DoesNotFit(f"vLLM can't be reached: {error.message}", error.hint) from None


def _evidence(
    files: Filesystem, sites: list[str], vllms: list[Installation], target: Target
) -> Iterator[str]:
    marks = target.marks
    for vllm in vllms:
        if marks.version and marks.version in (vllm.version or ""):
            yield f"version {vllm.version}"
            break
    yield from [path for pattern in marks.paths for path in files.glob(pattern)][:1]
    for package in marks.packages:
        importing = re.compile(rf"^(import|from) +{re.escape(package)}\b".encode(), re.M)
        if find_installations(files, sites, package):
            yield f"package {package}"
        elif any(importing.search(vllm.read("_custom_ops.py")) for vllm in vllms):
            yield f"vLLM imports {package}"
