"""The launch that a rehearsal is judged with: our own, or an image's at a CPU's scale."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from patcher.argv import groups, value_of, values_of, without
from patcher.launch.declarations import read_flags
from patcher.launch.model import Model
from patcher.patching.detect import detect
from patcher.progress import Progress
from patcher.rehearsal.engines import Engine
from patcher.rehearsal.server import Rehearsal, choose_engine
from patcher.rehearsal.shipped import TEMPLATE, Shipped
from patcher.rehearsal.shrink.config import Architecture
from patcher.rehearsal.shrink.folder import Folder
from patcher.rehearsal.tiny_model import WINDOW
from patcher.rehearsal.traits import IN_PROCESS, Traits, traits_of
from patcher.smoke.options import Options
from patcher.speculation.flags import CONFIG
from patcher.traps.known import known_traps
from patcher.tree import abilities
from patcher.tree.filesystem import Directory
from patcher.tree.modules import Unknowable

TOOLS = ("--enable-auto-tool-choice", "--tool-call-parser")
REASONING = ("--reasoning-parser", "--enable-reasoning")
CHUNK, CACHING = "--max-num-batched-tokens", "--enable-prefix-caching"
_CHUNKING, _WINDOW, _RANKS = "--enable-chunked-prefill", "--max-model-len", "--tensor-parallel-size"
_SLOTS = "--max-num-seqs"
# From the launch that others got working on the card.
_LAUNCH = (*TOOLS, "qwen3_coder", "--reasoning-parser", "qwen3", _CHUNKING, CACHING)
_SWITCHES = ("--disable-log-requests",)  # Later releases have dropped it, and log none anyway.
# Chunks suit a small window. A model that takes images is profiled with a whole one in a chunk.
_TEXT_CHUNK, _IMAGE_CHUNK = 512, 2048
_LONG_CONTEXT = 32768  # Above it, 0.6.3 turns chunked prefill on.
_SMALL_WEIGHTS = 1 << 30
_ANY_QWEN = "Qwen3_5MoeForConditionalGeneration"


def plain_rehearsal(options: Options) -> Rehearsal:
    return Rehearsal(
        options.root or Path("/"),
        model=Path(options.model) if options.model else None,
        python=options.python,
        arguments=options.arguments,
        shrink=options.shrink,
        engine=Engine(options.engine) if options.engine else None,
    )


def rehearsal_for(options: Options, progress: Progress) -> Rehearsal:
    plan = plain_rehearsal(options)
    has_engine = choose_engine(plan) is Engine.REHEARSED
    traits = traits_of(plan.root)
    is_qwen = plan.model is None or _is_qwen3_5(plan.model)
    is_own = has_engine and bool(traits.architectures) and is_qwen
    chunk = _IMAGE_CHUNK if is_own else _TEXT_CHUNK
    if is_own and not plan.model:
        plan = replace(plan, architecture=traits.architectures[0])
    if options.shipped is None:
        # Trees' own models are run with one sequence at a time, and some can take no more.
        sizes = CHUNK, str(chunk), _SLOTS, "1" if is_own else "8"
        ours = [*_LAUNCH, *sizes, *_needs(plan, traits, is_own, progress)]
        return replace(plan, arguments=[*ours, *plan.arguments], switches=_SWITCHES)

    own = options.shipped
    progress("With the image's own flags, variables and chat template")
    if own.left_out:
        progress(f"Left out, as they are of another machine: {', '.join(own.left_out)}")
    arguments = _scaled(own, plan, chunk, has_engine and not is_own, progress)
    if has_engine and not (plan.model or plan.architecture) and value_of(arguments, CONFIG):
        plan = replace(plan, architecture=_ANY_QWEN)  # The tiny model has no head to draft with.
    # The server will run in a scratch folder.
    given = [str(Path(word).absolute()) if _is_path(word) else word for word in plan.arguments]
    return replace(plan, arguments=[*arguments, *given], environment=own.environment)


def is_too_large(model: Path) -> bool:
    """Whether this is a Qwen3.5 of which only a shrunken copy can be rehearsed."""
    size = sum(file.stat().st_size for file in model.glob("*.safetensors") if file.is_file())
    is_pointers = size < 100_000  # Or there are no weights at all.
    return _is_qwen3_5(model) and (is_pointers or size > _SMALL_WEIGHTS)


def as_it_was(plan: Rehearsal, root: Path, progress: Progress) -> Rehearsal:
    """The same launch for the unpatched tree at `root`, less what that tree would refuse or die of.

    An image's own template is left out too, so that its faults aren't taken for the base's.
    """
    vllm = detect(Directory(root)).installed("vllm")[0]
    known = [name for flag in read_flags(vllm).by_name.values() for name in flag.names]
    given = [name for name, _ in groups(plan.arguments) if name]
    unwanted = {
        name
        for name in given
        if not (any(it.startswith(name) for it in known) or abilities.has_flag(vllm, name))
    }
    tools, reasoning = value_of(plan.arguments, TOOLS[1]), value_of(plan.arguments, REASONING[0])
    if tools not in abilities.tool_parsers(vllm) and "--tool-parser-plugin" not in given:
        unwanted.update(TOOLS)
    if reasoning not in abilities.reasoning_parsers(vllm):
        unwanted.update(REASONING)
    if known_traps()["prefix-attention"].is_present(vllm):  # These flags would kill that server.
        unwanted.update((_CHUNKING, CHUNK, CACHING))
    if plan.environment is not None:
        unwanted.add(TEMPLATE)
    if dropped := [name for name in dict.fromkeys(given) if name in unwanted]:
        progress(f"It is started without {', '.join(dropped)}")
    plan = replace(plan, root=root, arguments=without(plan.arguments, unwanted))
    if plan.model and plan.shrink:
        # A tree may know its model only by the other of Qwen's two names, as its users then do.
        served = traits_of(root).architectures
        for name in Model(plan.model).architectures[:1]:
            other = name.replace("ConditionalGeneration", "CausalLM")
            if name not in served and other in served:
                progress(f"It doesn't know {name}, so the copy is a {other}")
                plan = replace(plan, architecture=other)
    return plan


def _needs(plan: Rehearsal, traits: Traits, is_own: bool, progress: Progress) -> list[str]:
    """What a tree that others have patched needs beyond our launch."""
    needs = []
    if traits.unserved_calls:
        progress(traits.why_in_process)
        needs.append(IN_PROCESS)
    has_ranks = any(name in ("-tp", _RANKS) for name, _ in groups(plan.arguments))
    if is_own and plan.model and plan.shrink and not has_ranks:
        config = Folder.read(plan.model, lambda _: None).documents["config.json"]
        text = Architecture.of(config, plan.model / "config.json").text
        if text.head_dim > 128 and 1 < text.num_key_value_heads <= 4:
            progress("At this head size ixformer takes one KV head a rank, so each gets its own")
            needs += [_RANKS, str(text.num_key_value_heads)]
    return needs


def _scaled(
    own: Shipped, plan: Rehearsal, chunk: int, may_chunk: bool, progress: Progress
) -> list[str]:
    """Sizes are lowered, so that short prompts take the paths that long ones would."""
    arguments, changes = own.arguments, dict[str, list[str]]()
    is_chunked = values_of(arguments, _CHUNKING) in ([], ["True"], ["true"])
    is_long = (_number(arguments, _WINDOW) or 0) > _LONG_CONTEXT
    if may_chunk and is_long and values_of(arguments, _CHUNKING) is None:
        changes[_CHUNKING], is_chunked = [], True
    limits = {CHUNK: max(chunk, _number(arguments, _SLOTS) or 0)} if is_chunked else {}
    if plan.shrink or not plan.model:
        limits = {_WINDOW: WINDOW, CHUNK: WINDOW} | limits
    if not plan.model:  # The ranks of a given model stay, since they must divide its heads.
        limits[_RANKS] = 2
    for flag, limit in limits.items():
        if value_of(arguments, flag) and (_number(arguments, flag) or limit + 1) > limit:
            changes[flag] = [str(limit)]
    if plan.shrink and value_of(arguments, _WINDOW) is None:
        changes[_WINDOW] = [str(WINDOW)]
    if value_of(arguments, "--dtype") in ("auto", "half", "float16"):
        changes["--dtype"] = ["float32"]  # Random weights have near ties, which fp16 would flip.
    words = [word for flag, values in changes.items() for word in (flag, *values)]
    if words:
        progress(f"To suit a CPU: {' '.join(words)}")
    return [*without(arguments, changes), *words]


def _is_qwen3_5(model: Path) -> bool:
    with contextlib.suppress(Unknowable):
        return Model(model).is_qwen3_5
    return False


def _number(arguments: Sequence[str], flag: str) -> int | None:
    value = value_of(arguments, flag) or ""
    return int(value) if value.isdecimal() else None


def _is_path(word: str) -> bool:
    return ("/" in word or "." in word) and os.path.exists(word)
