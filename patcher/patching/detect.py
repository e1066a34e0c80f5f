"""Detect: find what a root holds, from its files alone."""

import fnmatch
import functools
import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from patcher.errors import DoesNotFit
from patcher.patching.absence import no_vllm, refuse_broken_links
from patcher.patching.marks import Candidate, find_candidates, likeliest
from patcher.patching.receipt import Receipt
from patcher.targets import GENERIC, Marks, Protect, Target, all_targets, usable_targets
from patcher.tree.distributions import Plugin, platform_plugins
from patcher.tree.filesystem import Filesystem
from patcher.tree.installation import Installation, find_installations
from patcher.tree.modules import PACKAGES
from patcher.tree.sites import find_sites, is_folder


@dataclass(frozen=True)
class System:
    files: Filesystem
    sites: list[str]
    installations: list[Installation]
    plugins: list[Plugin]
    candidates: list[Candidate]  # Every vendor whose marks the root has.
    chosen: Target | None  # None where the marks of several weigh the same.

    @property
    def target(self) -> Target:
        """Good for reading the root. To write it, see `require_target`."""
        return self.chosen or all_targets()[GENERIC]

    @property
    def evidence(self) -> list[str]:
        """What shows that the root is that target's."""
        own = (found for found in self.candidates if found.target.name == self.target.name)
        return [mark for found in own for mark in found.evidence]

    def installed(self, package: str) -> list[Installation]:
        """Where the vendor's own folders hold a vLLM, any other in the root is someone else's."""
        found = [item for item in self.installations if item.package == package]
        homes = {path for site in self.target.python.sites for path in self.files.glob(site)}
        theirs = [i for i in found if not homes.isdisjoint(map(posixpath.dirname, i.reached_as))]
        if package != "vllm" or not theirs:
            return found
        return [item for item in found if item in theirs or self.target.marks.fit(item.version)]

    def require_target(self) -> Target:
        """The target, unless the root's marks leave it open or speak against it."""
        listed = "".join(f"\n  {candidate}" for candidate in self.candidates)
        flags = " or ".join(f"--target {found.target.name}" for found in self.candidates)
        if self.chosen is None:
            raise DoesNotFit(
                f"This tree has the marks of several vendors. Nothing was written{listed}",
                f"Choose with {flags}.",
            )
        if self.candidates and not self.evidence and self.chosen.marks != Marks():
            raise DoesNotFit(
                f"The target is {self.chosen.name}, but this tree has none of its marks, and "
                f"those of another vendor. Nothing was written{listed}",
                f"Use {flags}, or --target {GENERIC}. A recipe says it in `target`.",
            )
        return self.chosen

    @cached_property
    def protect(self) -> Protect:
        """No choice of target unseals what a vendor or a plugin has in this root."""
        plugins = tuple(plugin.package for plugin in self.plugins if plugin.package not in PACKAGES)
        others = (each.protect for c in self.candidates for each in (c.target, *c.overruled))
        return self.target.protect.joined(*others, Protect(plugins, hashed_packages=plugins))

    @cached_property
    def interpreter(self) -> str | None:
        """The Python of vLLM's own environment, or else the target's, or else the system's."""
        own = (re.match(r"(.*)/lib\w*/python3\.\d+/", i.home) for i in self.installed("vllm"))
        candidates = [f"{prefix[1]}/bin/python3" for prefix in own if prefix]
        candidates += [self.target.python.interpreter, "/usr/local/bin/python3", "/usr/bin/python3"]
        return next((path for path in candidates if path[0] == "/" and self.files.find(path)), None)

    @cached_property
    def seen_python(self) -> tuple[int, int] | None:
        """The version that vLLM's place, the interpreter or another package's place shows."""
        clues = [found.home for found in self.installed("vllm")]
        clues += [self.files.resolve(self.interpreter)] if self.interpreter else []
        clues += [found.home for found in self.installations]
        versions = filter(None, (re.search(r"python3\.(\d+)", clue) for clue in clues))
        return next(((3, int(found[1])) for found in versions), None)

    @cached_property
    def python(self) -> tuple[int, int]:
        """Where none is seen, the target's or the oldest that a checkout takes: the later."""
        minors = [self.target.python.version.removeprefix("3.")]
        for vllm in () if self.seen_python else self.installed("vllm"):
            project = self.files.text(f"{posixpath.dirname(vllm.path)}/pyproject.toml")
            minors += re.findall(r"(?m)^requires-python.*>= *3\.(\d\d?)", project)
        return self.seen_python or (3, max(map(int, minors)))

    @cached_property
    def kernel_places(self) -> list[str]:
        """The folders in which a vendor's packages and kernels are sought."""
        folders = (path for glob in self.protect.kernel_folders for path in self.files.glob(glob))
        return [*self.sites, *(path for path in folders if is_folder(self.files, path))]

    @cached_property
    def sealed(self) -> list[str]:
        """The sealed files that are hashed. torch and its like are too large, and only sealed."""
        protect = self.protect
        found = [
            path
            for vllm in self.installed("vllm")
            for path in self.files.walk(vllm.path)
            if any_part_matches(path.removeprefix(f"{vllm.path}/"), protect.sealed)
        ]
        # A checkout that is named after its vendor is not that vendor's package.
        checkouts = {posixpath.dirname(item.path) for item in self.installations}
        for folder in self.kernel_places:
            for name in (*protect.kernels, *protect.hashed_packages):
                for path in set(self.files.children(folder, name)) - checkouts:
                    found += [path] if self.files.find(path) else self.files.walk(path)
        # Python writes bytecode of its own accord, and git its notes.
        lasting = (path for path in found if not re.search(r"/(__pycache__|\.git)/", path))
        return sorted(set(map(self.files.resolve_parent, lasting)))

    @cached_property
    def kernels(self) -> list[str]:
        """The vendor's own model kernels. An image that has any is kernel-equipped."""
        names = self.protect.kernels
        return [path for path in self.sealed if any_part_matches(self.below_site(path), names)]

    @cached_property
    def guarded(self) -> list[str]:
        return [
            self.files.resolve_parent(f"{vllm.path}/{name}")
            for vllm in self.installed("vllm")
            for name in self.protect.guarded
            if vllm.has(name)
        ]

    def below_site(self, path: str) -> str:
        """The part of a path that names a package and its files, not the place of installation."""
        homes = (posixpath.dirname(found.path) + "/" for found in self.installations)
        return min((path.removeprefix(home) for home in homes), key=len)


def detect(
    files: Filesystem, target: Target | None = None, earlier: Receipt | None = None
) -> System:
    """The target of an `earlier` run stands where the marks don't decide."""
    known = usable_targets() | {target.name: target} if target else all_targets()
    if earlier and earlier.target_document:
        known = {earlier.target: earlier.its_target()} | known
    sites = find_sites(files, (site for each in known.values() for site in each.python.sites))
    refuse_broken_links(files, (posixpath.join(site, "vllm/__init__.py") for site in sites))
    installations = [
        found for package in PACKAGES for found in find_installations(files, sites, package)
    ]
    vllms = [found for found in installations if found.package == "vllm"]
    if not vllms:
        raise no_vllm(files, sites, list(known.values()))
    plugins = platform_plugins(files, sites)
    candidates = find_candidates(known.values(), vllms, plugins)
    chosen = target or _choose(candidates, known.get(earlier.target) if earlier else None)
    return System(files, sites, installations, plugins, candidates, chosen)


def any_part_matches(path: str, patterns: Iterable[str]) -> bool:
    return any(map(_matcher(tuple(patterns)), path.split("/")))


@functools.cache
def _matcher(patterns: tuple[str, ...]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)").match


def _choose(candidates: list[Candidate], earlier: Target | None) -> Target | None:
    likely = [candidate.target for candidate in likeliest(candidates)]
    if len(likely) == 1:
        return likely[0]
    if earlier and (not likely or earlier in likely or earlier.marks == Marks()):
        return earlier
    return None if likely else all_targets()[GENERIC]
