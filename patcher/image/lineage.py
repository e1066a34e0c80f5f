"""Compare an image with its base, file by file, without trusting its receipt."""

from patcher.image import labels
from patcher.image.rootfs import ImageFiles
from patcher.image.stored import StoredImage
from patcher.patching.detect import System, any_part_matches
from patcher.patching.report import Check, Finding


def check_against_base(
    stored: StoredImage, files: ImageFiles, system: System, base: StoredImage | None = None
) -> Check:
    """Check that no sealed file differs. Without `base`, a label tells the base's layers."""
    labelled = (stored.settings.labels or {}).get(labels.BASE_LAYERS, "")
    which = "the base" if base else "the labelled base"
    check = Check("base", f"files differ from {which}, and none of them is sealed")
    if base is None and not (labelled.isdecimal() and int(labelled[:9]) < len(stored.layers)):
        check.unchecked.append(Finding("/", "no label tells the base's layers; give --base"))
        return check
    count = len(base.layers) if base else int(labelled)
    if base and stored.diff_ids[:count] != base.diff_ids:
        check.faults.append(Finding("The image", "doesn't start with the layers of --base"))
        return check
    sealed, hashed = system.protect.sealed, set(system.sealed)
    for path in files.changed_since(files.lowest(count)):
        if "/__pycache__/" not in path:  # Python writes bytecode of its own accord.
            is_sealed = path in hashed or any_part_matches(system.below_site(path), sealed)
            check.judge(not is_sealed, path, "is sealed, and is not as in the base")
    return check
