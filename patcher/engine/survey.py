"""Everything that `detect` tells, as data."""

from typing import Any

from patcher.engine.detect import Image, detect
from patcher.engine.history import History
from patcher.errors import DoesNotFit
from patcher.tree import abilities
from patcher.tree.filesystem import Filesystem
from patcher.tree.installation import Installation, distribution_version
from patcher.tree.traps import AVOIDED_BY_OUR_MODEL, TRAPS

Facts = dict[str, Any]


def outline(image: Image) -> Facts:
    """What every run finds out, cheaply."""
    target = image.target
    packages = ("torch", "triton", *target.marks.packages)
    return {
        "target": target.name,
        "vendor": target.vendor,
        "evidence": image.evidence,
        "python": image.python and "{}.{}".format(*image.python),
        "interpreter": image.interpreter,
        "installations": [
            {
                "package": found.package,
                "version": found.version,
                "path": found.path,
                "reached_as": list(found.reached_as),
            }
            for found in image.installations
        ],
        "versions": {
            package: version
            for site in reversed(image.sites)
            for package in packages
            if (version := distribution_version(image.files, site, package))
        },
        "kernels": image.kernels,
    }


def survey(root: Filesystem) -> Facts:
    """The outline, the state of the patch, and each vLLM's abilities and traps."""
    image = detect(root)
    facts = outline(image)
    # Mending leaves the faulty code in place behind a hook, so traps are sought in the originals.
    vendor, mended = image, {}
    try:
        history = History(root)
        facts["state"] = "unpatched"
        if history.receipt and history.later_edits():
            facts["state"] = "changed since the patch"
        elif history.receipt:
            vendor = detect(history.vendor_tree)
            mended = {
                (found.path, trap): overlay.name
                for found in history.receipt.installations
                for overlay in found.overlays
                for trap in overlay.mends
            }
            facts["state"] = "patched"
    except DoesNotFit as error:
        facts["state"] = f"unknown: {error.message}"

    for entry, now, before in zip(
        facts["installations"], image.installations, vendor.installations, strict=True
    ):
        if now.package == "vllm":
            entry["abilities"] = _abilities(now)
            avoided = AVOIDED_BY_OUR_MODEL if abilities.has_our_model(now) else ()
            entry["traps"] = [
                {
                    "name": trap.name,
                    "file": trap.file,
                    "effect": trap.effect,
                    "mended_by": mended.get((now.path, trap.name)),
                    "avoided_by": abilities.OUR_MODEL if trap.name in avoided else None,
                }
                for trap in TRAPS.values()
                if trap.is_present(before)
            ]
    return facts


def unservable(image: Image) -> list[str]:
    """The Qwen3.5 architectures that some vLLM here has no model for."""
    served = [abilities.qwen3_5_architectures(vllm) for vllm in image.installed("vllm")]
    return [name for name in abilities.QWEN3_5_ARCHITECTURES if any(name not in s for s in served)]


def _abilities(vllm: Installation) -> Facts:
    models = abilities.registered_models(vllm)
    served = abilities.qwen3_5_architectures(vllm)
    supplier = "patcher" if abilities.has_our_model(vllm) else "vendor"
    return {
        "qwen3_5_architectures": served,
        "qwen3_5_model": supplier if served else None,
        "qwen3_5_configs": abilities.qwen3_5_configs(vllm),
        "tool_parsers": abilities.tool_parsers(vllm),
        "reasoning_parser": abilities.has_flag(vllm, "--reasoning-parser"),
        "speculative_config": abilities.has_flag(vllm, "--speculative-config"),
        "broken_registry_entries": [
            name
            for name in abilities.QWEN3_5_ARCHITECTURES
            if name in models and name not in served
        ],
    }
