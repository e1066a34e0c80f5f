"""Values that argparse lets through, and that the engine then refuses."""

import contextlib

from patcher.launch.context import LaunchContext
from patcher.launch.findings import Fault, Irrelevant, LaunchCheck
from patcher.launch.ourmodel import check_our_flags
from patcher.tree.modules import Unknowable

_COUNTS = (
    *("--tensor-parallel-size", "--pipeline-parallel-size"),
    *("--max-model-len", "--max-num-seqs", "--max-num-batched-tokens"),
)
_BUDGET = "--max-num-batched-tokens"


def check_settings(context: LaunchContext) -> LaunchCheck:
    check = LaunchCheck("launch-settings", "settings are within the engine's limits")
    for flag in filter(context.options.given.__contains__, _COUNTS):
        with check.rule(context.source, flag):
            if (count := context.options[flag]) < 1:
                raise Fault(context.source, flag, "1 or more", str(count), "Correct the value.")
    rules = {
        "--port": _port,
        "--gpu-memory-utilization": _share,
        _BUDGET: _budget,
        "--speculative-model": _speculation,
        "--max-context-len-to-capture": _withdrawn,
        "--default-chat-template-kwargs": _json_object,
        "--override-generation-config": _json_object,
        "--generation-config": _generation_config,
    }
    for flag, rule in rules.items():
        if flag in context.options.given:
            with check.rule(context.source, flag):
                rule(context, flag)
    check_our_flags(context, check)
    return check


def _port(context: LaunchContext, flag: str) -> None:
    if not 0 <= (port := context.options[flag]) <= 65535:
        raise Fault(context.source, flag, "a port up to 65535", str(port), "Correct the value.")


def _share(context: LaunchContext, flag: str) -> None:
    if not 0 < (share := context.options[flag]) <= 1:
        raise Fault(
            context.source, flag, "a fraction above 0 and up to 1", f"{share:g}", "Use 0.90."
        )


def _budget(context: LaunchContext, flag: str) -> None:
    budget, slots = context.options[flag], context.options["--max-num-seqs"] or 0
    if budget < slots:
        expected = f"at least --max-num-seqs, {slots}"
        raise Fault(
            context.source, flag, expected, str(budget), "Raise it, or lower --max-num-seqs."
        )
    if not context.chunked_prefill and budget < context.window:
        expected = f"at least the window, {context.window}, since chunked prefill is off"
        hint = "Raise it, lower --max-model-len, or pass --enable-chunked-prefill."
        raise Fault(context.source, flag, expected, str(budget), hint)


def _speculation(context: LaunchContext, flag: str) -> None:
    if not context.options[flag] or b"mutually exclusive" not in context.vllm.read("config.py"):
        raise Irrelevant
    if context.chunked_prefill:
        found = "it on, and this tree refuses the two together"
        raise Fault(context.source, flag, "chunked prefill off", found, "Leave one of them out.")


def _withdrawn(context: LaunchContext, flag: str) -> None:
    refusal = "if max_context_len_to_capture is not None:\n raise ValueError(...)"
    if context.vllm.holds("config.py", refusal):
        found = "one that the engine refuses as deprecated"
        raise Fault(context.source, flag, "a flag that is still in use", found, "Leave it out.")


def _json_object(context: LaunchContext, flag: str) -> None:
    if not isinstance(context.options[flag], dict | None):
        hint = """Write it as '{"name": value}'."""
        raise Fault(context.source, flag, "a JSON object", "another value", hint)


def _generation_config(context: LaunchContext, flag: str) -> None:
    if (path := context.options[flag]) in (None, "auto", "vllm"):
        return
    if not (context.has_v063_engine or path.startswith("/")):
        raise Unknowable("the value may name a model on a hub")
    with contextlib.suppress(Fault):  # The flag may name the file, or its folder.
        context.places.read(flag, path)
        return
    context.places.read(flag, f"{path}/generation_config.json")
