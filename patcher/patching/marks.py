"""Whose tree it is: the marks of each vendor that a root has, and how much they weigh."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from patcher.targets import Marks, Target
from patcher.tree.distributions import Plugin, normal, versions_in
from patcher.tree.installation import Installation, find_installations

# A stock vLLM imports some vendors' packages, but in neither of these files.
_TELLING_FILES = ("_custom_ops.py", "__init__.py")


class Candidate(NamedTuple):
    target: Target
    evidence: list[str]
    is_direct: bool  # Some mark is on a vLLM or its environment, and not just in the same root.
    overruled: tuple[Target, ...] = ()  # Other targets with marks here. Their files stay protected.

    def __str__(self) -> str:
        return f"{self.target.name} ({'; '.join(self.evidence)})"


def find_candidates(
    targets: Iterable[Target], vllms: Sequence[Installation], plugins: Sequence[Plugin]
) -> list[Candidate]:
    """Each target that has marks here, those with direct ones first."""
    files, found = vllms[0].files, []
    versions = {site: versions_in(files, [site]) for vllm in vllms for site in vllm.sites}
    for target in targets:
        if marks := list(_marks(target.marks, vllms, plugins, versions)):
            evidence = list(dict.fromkeys(text for text, _ in marks))
            found.append(Candidate(target, evidence, any(is_direct for _, is_direct in marks)))
    overruled = {name for candidate in found for name in candidate.target.marks.overrules}
    losers = tuple(candidate.target for candidate in found if candidate.target.name in overruled)
    kept = (c._replace(overruled=losers) for c in found if c.target.name not in overruled)
    return sorted(kept, key=lambda candidate: not candidate.is_direct)


def likeliest(candidates: Sequence[Candidate]) -> list[Candidate]:
    return [other for other in candidates if other.is_direct == candidates[0].is_direct]


def _marks(
    marks: Marks,
    vllms: Sequence[Installation],
    plugins: Sequence[Plugin],
    versions: dict[str, dict[str, str]],
) -> Iterator[tuple[str, bool]]:
    """Each mark in words, and whether it is direct. `versions` are by site, then by name."""
    files, sites = vllms[0].files, vllms[0].sites
    homes = {vllm.home for vllm in vllms}
    for vllm in vllms:
        if marks.fit(vllm.version):
            yield f"version {vllm.version}", True
    for path in [path for pattern in marks.paths for path in files.glob(pattern)][:1]:
        yield path, False
    for package in marks.packages:
        installed = [found.home for found in find_installations(files, sites, package)]
        installed += [site for site in sites if normal(package) in versions[site]]
        if registered := [plugin.site for plugin in plugins if plugin.package == package]:
            yield f"plugin {package}", not homes.isdisjoint(registered + installed)
        elif installed:
            yield f"package {package}", not homes.isdisjoint(installed) or _imports(vllms, package)
        elif _imports(vllms, package):
            yield f"vLLM imports {package}", True
    for vllm in vllms:
        if marks.fit(torch := versions.get(vllm.home, {}).get("torch")):
            yield f"torch {torch}", True
        for pattern in marks.files:
            folder, name = posixpath.split(posixpath.join(vllm.path, pattern))
            for path in files.children(folder, name)[:1]:
                yield posixpath.normpath(path), True
        for name, word in marks.words.items():
            if re.search(rf"\b{word}\b".encode(), vllm.read(name)):
                yield f"{word} in {name}", True


def _imports(vllms: Sequence[Installation], package: str) -> bool:
    importing = re.compile(rf"^[ \t]*(import|from) +{re.escape(package)}\b".encode(), re.M)
    return any(importing.search(vllm.read(name)) for vllm in vllms for name in _TELLING_FILES)
