"""Everything that `detect` tells, as data."""

from typing import Any

from patcher.errors import DoesNotFit
from patcher.patching.detect import System, detect
from patcher.patching.history import History
from patcher.targets import Target
from patcher.traps.known import known_traps
from patcher.tree import abilities
from patcher.tree.distributions import normal, versions_in
from patcher.tree.filesystem import Filesystem
from patcher.tree.installation import Installation
from patcher.tree.modules import PACKAGES

Facts = dict[str, Any]


def outline(system: System) -> Facts:
    """What every run finds out, cheaply."""
    packages = ("torch", "triton", *system.target.marks.packages)
    patched = [found for package in PACKAGES for found in system.installed(package)]
    versions = versions_in(system.files, patched[0].sites)
    return {
        "target": system.chosen and system.chosen.name,
        "vendor": system.chosen and system.chosen.vendor,
        "evidence": system.evidence,
        "candidates": [
            {"target": found.target.name, "vendor": found.target.vendor, "evidence": found.evidence}
            for found in system.candidates
        ],
        "python": "{}.{}".format(*system.python),
        "python_assumed": system.seen_python is None,
        "interpreter": system.interpreter,
        "installations": [
            {
                "package": found.package,
                "version": found.version,
                "path": found.path,
                "reached_as": list(found.reached_as),
                "editable_by": found.editable_by,
                "left_alone": found not in patched,
            }
            for found in system.installations
        ],
        "plugins": [plugin._asdict() for plugin in system.plugins],
        "versions": {name: versions[normal(name)] for name in packages if normal(name) in versions},
        "kernels": system.kernels,
        "kernel_names": list(system.protect.kernels),
        "sealed": len(system.sealed),
    }


def survey(root: Filesystem, target: Target | None = None) -> Facts:
    """The outline, the state of the patch, and each vLLM's abilities and traps."""
    # Mending leaves the faulty code in place behind a hook, so traps are sought in the originals.
    originals, mended, earlier, state = root, {}, None, "unpatched"
    try:
        history = History(root)
        earlier = history.receipt
        if history.receipt and history.later_edits():
            state = "changed since the patch"
        elif history.receipt:
            originals, state = history.vendor_tree, "patched"
            mended = {
                (found.path, trap): overlay.name
                for found in history.receipt.installations
                for overlay in found.overlays
                for trap in overlay.mends
            }
    except DoesNotFit as error:
        state = f"unknown: {error.message}"
    system = detect(root, target, earlier)
    vendor = system if originals is root else detect(originals, target, earlier)
    facts: Facts = outline(system) | {"state": state}

    for entry, now, before in zip(
        facts["installations"], system.installations, vendor.installations, strict=True
    ):
        if now.package == "vllm":
            entry["distribution"] = now.distribution and now.distribution.name
            entry["differs_from_record"] = before.altered()
            entry["abilities"] = abilities_of(now)
            our_model = abilities.OUR_MODEL if abilities.has_our_model(now) else None
            entry["traps"] = [
                {
                    "name": trap.name,
                    "file": trap.file_in(now),
                    "effect": trap.declared.effect,
                    "mended_by": mended.get((now.path, trap.name)),
                    "avoided_by": our_model if trap.declared.avoided_by_our_model else None,
                }
                for trap in known_traps().values()
                if trap.is_present(before)
            ]
    return facts


def abilities_of(vllm: Installation) -> Facts:
    models = abilities.registered_models(vllm)
    served = abilities.qwen3_5_architectures(vllm)
    supplier = "patcher" if abilities.has_our_model(vllm) else "vendor"
    return {
        "qwen3_5_architectures": served,
        "qwen3_5_model": supplier if served else None,
        "qwen3_5_configs": abilities.qwen3_5_configs(vllm),
        "tool_parsers": abilities.tool_parsers(vllm),
        "reasoning_parser": abilities.has_flag(vllm, "--reasoning-parser"),
        "reasoning_parsers": abilities.reasoning_parsers(vllm),
        "speculative_config": abilities.has_flag(vllm, "--speculative-config"),
        "broken_registry_entries": [
            name
            for name in abilities.QWEN3_5_ARCHITECTURES
            if name in models and name not in served
        ],
    }
