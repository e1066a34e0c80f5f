"""Which of a tree's known faults a launch would meet."""

from collections.abc import Callable
from typing import NamedTuple

from patcher.errors import DoesNotFit
from patcher.launch.context import LaunchContext
from patcher.launch.findings import Fault, Irrelevant, LaunchCheck, Risk
from patcher.launch.model import read_json
from patcher.patching.receipt import OverlayRecord, read_receipt
from patcher.tree import abilities, layout
from patcher.tree.installation import Installation
from patcher.tree.modules import Unknowable
from patcher.tree.traps import AVOIDED_BY_OUR_MODEL, TRAPS, Trap

_Cause = Callable[[LaunchContext], str | None]  # What in the launch leads to a trap, if anything.


class _Exposure(NamedTuple):
    cause: _Cause
    certain: bool = False  # Ordinary requests meet it, and fail or get wrong answers.
    avoid: str = ""
    has_overlay: bool = True


def _either(*causes: _Cause) -> _Cause:
    def cause(context: LaunchContext) -> str | None:
        found, doubts = _ask(causes, context)
        if doubts and not any(found):
            raise doubts[0]
        return next(filter(None, found), None)

    return cause


def _both(*causes: _Cause) -> _Cause:
    def cause(context: LaunchContext) -> str | None:
        found, doubts = _ask(causes, context)
        if doubts and all(found):
            raise doubts[0]
        return " with ".join(filter(None, found)) if all(found) else None

    return cause


def _ask(
    causes: tuple[_Cause, ...], context: LaunchContext
) -> tuple[list[str | None], list[Unknowable]]:
    """One cause that is known may settle the matter though another isn't."""
    found, doubts = [], []
    for cause in causes:
        try:
            found.append(cause(context))
        except Unknowable as reason:
            doubts.append(reason)
    return found, doubts


def _chunked(context: LaunchContext) -> str | None:
    return context.chunked_prefill


def _cached(context: LaunchContext) -> str | None:
    return context.prefix_caching


def _in_process(context: LaunchContext) -> str | None:
    return context.in_process


def _key_flag(context: LaunchContext) -> str | None:
    """Whether there is a key matters here, and its value doesn't."""
    return "--api-key" if "--api-key" in context.options.given else None


def _key_variable(context: LaunchContext) -> str | None:
    return "VLLM_API_KEY" if context.launch.environment.get("VLLM_API_KEY") else None


def _sharded(context: LaunchContext) -> str | None:
    return "--tensor-parallel-size" if context.tensor_parallel > 1 else None


def _several_sequences(context: LaunchContext) -> str | None:
    return None if context.options["--max-num-seqs"] == 1 else "--max-num-seqs"


def _one_interface(context: LaunchContext) -> str | None:
    return None if context.options["--host"] in (None, "0.0.0.0") else "--host"


def _v5_tokenizer(context: LaunchContext) -> str | None:
    try:
        saved = read_json(context.tokenizer_folder / "tokenizer_config.json")
    except Fault:
        raise Unknowable("the model's tokenizer_config.json can't be read") from None
    is_v5 = saved.get("tokenizer_class") == "TokenizersBackend"
    return "--model" if is_v5 or isinstance(saved.get("extra_special_tokens"), list) else None


def _qwen3_5(context: LaunchContext) -> str | None:
    return "--model" if context.model.is_qwen3_5 else None


def _experts(context: LaunchContext) -> str | None:
    keys = ("num_experts", "num_local_experts", "n_routed_experts")
    return "--model" if context.model.size(*keys) else None


def _large_heads(context: LaunchContext) -> str | None:
    size = context.model.size
    width = size("head_dim") or (size("hidden_size") or 0) // (size("num_attention_heads") or 1)
    return "--model" if width > 128 else None


_NO_CHUNKS = "pass --enable-chunked-prefill=False"
_NO_CACHE = "leave out --enable-prefix-caching"
_OWN_PROCESS = "let the engine have a process of its own"
_ONE_CHOICE = "keep n at 1 in requests"
_OWN_KERNELS = "use a model class that brings its own kernels"
_ANY_LAUNCH = _Exposure(lambda context: "any launch")  # It takes a particular request.
_EXPOSURES = {
    "prefix-attention": _Exposure(
        _either(_chunked, _cached), True, f"{_NO_CHUNKS} and {_NO_CACHE}"
    ),
    "empty-logits": _Exposure(_both(_sharded, _chunked), True, _NO_CHUNKS),
    "short-block-table": _Exposure(_both(_cached, _chunked), True, _NO_CACHE),
    "poisoned-prefix-cache": _Exposure(_both(_cached, _chunked), avoid=_NO_CACHE),
    "streamed-usage": _Exposure(_chunked, avoid=_NO_CHUNKS),
    "cached-prompt-logprobs": _Exposure(_cached, avoid=_NO_CACHE),
    "crossed-choices": _Exposure(_several_sequences, avoid=_ONE_CHOICE),
    "dropped-request": _Exposure(_either(_in_process, _key_flag, _key_variable)),
    "fatal-grammar": _Exposure(_in_process, avoid=_OWN_PROCESS),
    "block-copy": _Exposure(_several_sequences, avoid=_ONE_CHOICE),
    "endless-swap": _Exposure(_several_sequences, avoid=_ONE_CHOICE),
    "fatal-preemption": _Exposure(_several_sequences, avoid=_ONE_CHOICE),
    "logged-api-key": _Exposure(_key_flag, avoid="pass the key in VLLM_API_KEY"),
    "host-ignored": _Exposure(_one_interface, True, "leave out --host and use a firewall"),
    "v5-tokenizer": _Exposure(_v5_tokenizer, True),
    "qwen3-5-config": _Exposure(_qwen3_5, True),
    "fused-moe": _Exposure(_experts, avoid=_OWN_KERNELS, has_overlay=False),
    "large-heads": _Exposure(_large_heads, avoid=_OWN_KERNELS, has_overlay=False),
    "idle-broadcast": _Exposure(
        _both(_sharded, _qwen3_5),
        avoid="use a model class that calls broadcast_tensor_dict",
        has_overlay=False,
    ),
}


def check_traps(context: LaunchContext, check: LaunchCheck) -> None:
    overlays = _intact_overlays(context.vllm)
    mended = {name for overlay in overlays for name in overlay.mends}
    withheld = {overlay.name for overlay in overlays if overlay.state == "withheld"}
    for trap in TRAPS.values():
        with check.rule(context.source, trap.name):
            if trap.name in mended:
                continue
            if not trap.is_present(context.vllm):
                raise Irrelevant
            exposure = _EXPOSURES.get(trap.name, _ANY_LAUNCH)
            cause = exposure.cause(context)
            if cause and not _is_avoided(context, trap, trap.name in withheld):
                raise (Fault if exposure.certain else Risk)(
                    f"{context.vllm.path}/{layout.renamed(context.vllm, trap.file)}",
                    cause,
                    f"{trap.name} to be mended",
                    f"that {trap.effect}",
                    _remedy(context, exposure),
                )


def _is_avoided(context: LaunchContext, trap: Trap, is_withheld: bool) -> bool:
    try:
        return trap.name in AVOIDED_BY_OUR_MODEL and context.runs_our_model
    except Unknowable:
        # An earlier patcher left these unmended beside kernels, so it is the model that decides.
        if is_withheld:
            raise
        return False


def _remedy(context: LaunchContext, exposure: _Exposure) -> str:
    ways = [exposure.avoid] if exposure.avoid else []
    if exposure.has_overlay:
        ways.insert(0, "run `patcher apply`")
    elif context.model.is_qwen3_5:
        option = (
            f" --with {abilities.OUR_MODEL}" if abilities.has_vendors_model(context.vllm) else ""
        )
        ways.insert(0, f"run `patcher apply{option}` for our model, which avoids it")
    text = ", or ".join(ways)
    return f"{text[0].upper()}{text[1:]}."


def _intact_overlays(vllm: Installation) -> list[OverlayRecord]:
    """Mending leaves the faulty code behind a hook, so only the receipt can tell of it."""
    try:
        receipt = read_receipt(vllm.files)
    except DoesNotFit:  # `verify` reports that.
        receipt = None
    if receipt is None:
        return []
    undone = {
        edit.overlay
        for record in receipt.files
        if record.installation == vllm.path and record.edits and record.sha256
        if vllm.files.digest(record.path) != record.sha256
        for edit in record.edits
    }
    return [
        overlay
        for found in receipt.installations
        if found.path == vllm.path
        for overlay in found.overlays
        if overlay.name not in undone
    ]
