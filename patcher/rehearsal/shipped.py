"""An image's own launch, as far as a rehearsal can take it.

The launch is its author's text. A value passes only if it can name neither a file nor a host, and
a file that the server needs is copied out of the image.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from patcher.argv import groups, values_in
from patcher.errors import CheckFailed
from patcher.launch import Launch, LaunchCheck
from patcher.launch.checks import resolve_launch
from patcher.launch.command import has_gap, starts_with_gap
from patcher.launch.configfile import with_config
from patcher.launch.declarations import read_flags
from patcher.launch.findings import Fault
from patcher.launch.flags import Flags
from patcher.launch.hazards import imported_vllm
from patcher.launch.places import Places
from patcher.patching.detect import detect
from patcher.tree.filesystem import Filesystem
from patcher.tree.modules import Unknowable

TEMPLATE = "--chat-template"
_FILES = (TEMPLATE, "--tool-parser-plugin", "--reasoning-parser-plugin")
_TEXTS = ("--served-model-name", "--response-role")
_REPLACED = ("--model", "--host", "--port")  # Every rehearsal sets these, so they aren't reported.
# These flags concern the real weights, or the real machine's memory and cards.
_ELSEWHERE = (
    *("--tokenizer", "--quantization", "--load-format", "--device"),
    *("--swap-space", "--cpu-offload-gb", "--nnodes", "--lora-modules", "--prompt-adapters"),
)
_OUTWARD = re.compile(
    r"^(LD|HF|OMP|MKL|NCCL|GLOO|OTEL|PATCHER|TRANSFORMERS)_|^PYTHON|CACHE$"
    r"|(^|_)(HOST|HOSTNAME|PORT|IP|ADDR|ADDRESS|URL|ENDPOINT|PROXY|SERVER|IFNAME|UDS|SSL|RAY"
    r"|MODELSCOPE|TRANSFER|EVENTS|TRACK|USAGE|PATH|DIR|TMPDIR|FILE|HOME|ROOT"
    r"|KEY|TOKEN$|SECRET|PASSWORD)(_|$)"
)
# A harmless value: words and numbers, but not HOST:PORT.
_PLAIN = re.compile(
    r"(?!ray$|(.*[,= ])?[A-Za-z\d-]+:\d)([\w ,:=+\[\]-]|(?<=\d)\.(?=\d+(?![\d.])))*", re.ASCII
)


@dataclass
class Shipped:
    arguments: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)  # Names of flags and variables.
    template: str | None = None  # The text of the image's chat template.


def shipped(launch: Launch, files: Filesystem, model: Path | None, scratch: Path) -> Shipped:
    """The part of an image's launch that is safe to rehearse. Its files go into `scratch`."""
    system, check = detect(files), LaunchCheck("", "")
    flags = read_flags(imported_vllm(launch, system))
    context = resolve_launch(launch, system, flags, model, LaunchCheck("", ""))
    has_config = "--config" in launch.arguments and context.has_v063_engine
    words = with_config(context.places, check) if has_config else launch.arguments
    for fault in check.faults:
        raise CheckFailed(f"{fault.file}: {fault.problem}", fault.hint)

    found = Shipped()
    for written, group in groups(words):
        flag, values = _in_full(written, flags), values_in(group)
        if not flag or flag in _REPLACED:
            continue
        if flag in _FILES and len(values) == 1:
            text = _read(flag, values[0], context.places)
            if text is not None:
                copy = scratch / (flag[2:] + (".jinja" if flag == TEMPLATE else ".py"))
                copy.write_text(text, encoding="utf-8")
                found.arguments += [flag, str(copy)]
                found.template = text if flag == TEMPLATE else found.template
                continue
        elif _is_harmless(flag, values):
            found.arguments += [flag, *values]
            continue
        found.left_out.append(flag)
    if any(map(starts_with_gap, words)):
        found.left_out.append("what only a run of its script would give")
    found.environment = _harmless_variables(launch.environment)
    found.left_out += sorted(launch.environment.keys() - found.environment.keys())
    found.environment["HF_HUB_OFFLINE"] = "1"  # A bare word may be taken for a model's name.
    return found


def _in_full(written: str, flags: Flags) -> str:
    """A flag's full name. argparse also takes short forms and unambiguous prefixes."""
    exact = [flag.name for flag in flags.by_name.values() if written in flag.names]
    begun = [name for name in flags.by_name if name.startswith(written)]
    if written.startswith("--no-") or not written:
        return written
    return exact[0] if exact else begun[0] if len(begun) == 1 else written


def _read(flag: str, value: str, places: Places) -> str | None:
    """The text of the file that a flag names. None if that is in a model that wasn't given."""
    if flag == TEMPLATE and any(mark in value for mark in "{}\n"):  # The value is a template.
        return value
    try:
        return places.read(flag, value)
    except Unknowable:
        return None
    except Fault as fault:
        raise CheckFailed(f"{fault.finding.file}: {fault.finding.problem}") from None


def _is_harmless(flag: str, values: list[str]) -> bool:
    if any(map(has_gap, (flag, *values))) or flag in _ELSEWHERE or _is_outward(flag):
        return False
    if flag in _TEXTS or flag == "--default-chat-template-kwargs":
        return True
    if flag == "--speculative-model":  # Any value but [ngram] is a folder, or a name on a hub.
        return values == ["[ngram]"]
    return all(_PLAIN.fullmatch(text) for value in values for text in _texts_in(value))


def _texts_in(value: str) -> Iterator[str]:
    """The keys and strings of a JSON object, or else the value itself."""
    try:
        pending = [dict(json.loads(value))]
    except (ValueError, TypeError, RecursionError):
        yield value
        return
    while pending:
        match pending.pop():
            case dict(table):
                pending += [*table, *table.values()]
            case list(items):
                pending += items
            case str(text):
                yield text


def _harmless_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environment.items()
        if name.isidentifier() and not _is_outward(name) and _PLAIN.fullmatch(value)
    }


def _is_outward(name: str) -> bool:
    return bool(_OUTWARD.search(re.sub(r"\W", "_", name.lstrip("-")).upper()))
