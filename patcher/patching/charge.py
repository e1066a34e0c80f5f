"""Whose code serves each part of a patched vLLM: the tree's or ours."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from patcher.patching.detect import System
from patcher.patching.receipt import OverlayRecord, Receipt
from patcher.tree import abilities, layout
from patcher.tree.abilities import OUR_MODEL
from patcher.tree.installation import Installation

Owner = Literal["ours", "the tree's", "shared", "nobody's"]


class Charge(NamedTuple):
    installation: str
    part: str
    owner: Owner
    why: str
    flag: str  # What hands the part to the other side, if anything can.


def who_is_in_charge(system: System, receipt: Receipt) -> list[Charge]:
    """`system` is the tree before the patch."""
    records = {found.path: {o.name: o for o in found.overlays} for found in receipt.installations}
    return [
        Charge(vllm.path, *row)
        for vllm in system.installed("vllm")
        if layout.CHAT_HANDLER.find(vllm)
        for row in _parts(vllm, records[vllm.path])
    ]


def _parts(
    vllm: Installation, overlays: dict[str, OverlayRecord]
) -> Iterator[tuple[str, Owner, str, str]]:
    has_model = abilities.has_vendors_model(vllm)
    owner, why, flag = _by_overlay(OUR_MODEL, overlays, "a Qwen3.5 model", has_model)
    yield "model", owner, why, flag
    for part in ("scheduler", "attention"):
        if owner in ("ours", "shared"):
            yield part, owner, "our model brings its own; other models keep the tree's", flag
        else:
            yield part, "the tree's", "only our model brings another", flag

    tool_parsers = abilities.own_parsers(vllm, layout.TOOL_PARSERS, like="qwen3_")
    names = [name for name in abilities.QWEN3_TOOL_PARSERS if name in tool_parsers]
    theirs = " and ".join(names) or "qwen3_coder"
    yield "tool parser", *_by_overlay("qwen3-tool-parser", overlays, theirs, bool(names))
    has_parser = "qwen3" in abilities.own_parsers(vllm, layout.REASONING_PARSERS, like="qwen3")
    has_parser |= abilities.has_flag(vllm, "--reasoning-parser") and layout.has_v063_engine(vllm)
    yield "reasoning parser", *_by_overlay("qwen3-reasoning-parser", overlays, "qwen3", has_parser)
    owner, why, flag = _by_overlay("chat-api", overlays, "a chat API", True)
    if owner == "ours":
        why = "a layer around the tree's handler, whose routes and fields remain"
    yield "chat API", owner, why, flag


def _by_overlay(
    name: str, overlays: dict[str, OverlayRecord], what: str, tree_has_it: bool
) -> tuple[Owner, str, str]:
    record = overlays.get(name)
    if record and record.state == "applied":
        if record.reason:  # Our overlay has taken only what the tree lacks.
            return "shared", record.reason, f"--with {name}"
        why = f"the tree has {what}, which is set aside" if tree_has_it else "the tree has none"
        return "ours", why, f"--without {name}"
    owner: Owner = "the tree's" if tree_has_it else "nobody's"
    if record is None:
        return owner, f"{name} is left out", f"--with {name}"
    why = record.reason.partition("; for ours")[0]
    return owner, why, f"--with {name}" if why != record.reason else ""
