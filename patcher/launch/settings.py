"""Values that argparse lets through, and that the engine then refuses."""

import contextlib

from patcher.launch.findings import Fault, Irrelevant, LaunchCheck
from patcher.launch.ourmodel import check_our_flags
from patcher.launch.situation import Situation
from patcher.tree.modules import Unknowable

_COUNTS = (
    *("--tensor-parallel-size", "--pipeline-parallel-size"),
    *("--max-model-len", "--max-num-seqs", "--max-num-batched-tokens"),
)
_BUDGET = "--max-num-batched-tokens"


def check_settings(case: Situation) -> LaunchCheck:
    check = LaunchCheck("launch-settings", "settings are within the engine's limits")
    for flag in filter(case.options.given.__contains__, _COUNTS):
        with check.rule(case.source, flag):
            if (count := case.options[flag]) < 1:
                raise Fault(case.source, flag, "1 or more", str(count), "Correct the value.")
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
        if flag in case.options.given:
            with check.rule(case.source, flag):
                rule(case, flag)
    check_our_flags(case, check)
    return check


def _port(case: Situation, flag: str) -> None:
    if not 0 <= (port := case.options[flag]) <= 65535:
        raise Fault(case.source, flag, "a port up to 65535", str(port), "Correct the value.")


def _share(case: Situation, flag: str) -> None:
    if not 0 < (share := case.options[flag]) <= 1:
        raise Fault(case.source, flag, "a fraction above 0 and up to 1", f"{share:g}", "Use 0.90.")


def _budget(case: Situation, flag: str) -> None:
    budget, slots = case.options[flag], case.options["--max-num-seqs"] or 0
    if budget < slots:
        expected = f"at least --max-num-seqs, {slots}"
        raise Fault(case.source, flag, expected, str(budget), "Raise it, or lower --max-num-seqs.")
    if not case.chunked_prefill and budget < case.window:
        expected = f"at least the window, {case.window}, since chunked prefill is off"
        hint = "Raise it, lower --max-model-len, or pass --enable-chunked-prefill."
        raise Fault(case.source, flag, expected, str(budget), hint)


def _speculation(case: Situation, flag: str) -> None:
    if not case.options[flag] or b"mutually exclusive" not in case.vllm.read("config.py"):
        raise Irrelevant
    if case.chunked_prefill:
        found = "it on, and this tree refuses the two together"
        raise Fault(case.source, flag, "chunked prefill off", found, "Leave one of them out.")


def _withdrawn(case: Situation, flag: str) -> None:
    refusal = "if max_context_len_to_capture is not None:\n raise ValueError(...)"
    if case.vllm.holds("config.py", refusal):
        found = "one that the engine refuses as deprecated"
        raise Fault(case.source, flag, "a flag that is still in use", found, "Leave it out.")


def _json_object(case: Situation, flag: str) -> None:
    if not isinstance(case.options[flag], dict | None):
        hint = """Write it as '{"name": value}'."""
        raise Fault(case.source, flag, "a JSON object", "another value", hint)


def _generation_config(case: Situation, flag: str) -> None:
    if (path := case.options[flag]) in (None, "auto", "vllm"):
        return
    if not (case.has_early_engine or path.startswith("/")):
        raise Unknowable("the value may name a model on a hub")
    with contextlib.suppress(Fault):  # It may name the file, or its folder.
        case.places.read(flag, path)
        return
    case.places.read(flag, f"{path}/generation_config.json")
