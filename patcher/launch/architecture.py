"""Whether the tree can serve a model's config, at the sizes that the launch asks for."""

from patcher.launch.context import LaunchContext
from patcher.launch.findings import Fault, Irrelevant, LaunchCheck, Risk, listed, quoted
from patcher.launch.model import read_json
from patcher.launch.ourmodel import check_our_config, model_rules
from patcher.syntax.names import strings
from patcher.tree import abilities
from patcher.tree.modules import Missing, Unknowable

_TP = "--tensor-parallel-size"
_ALLOW_LONG = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"


def check_architecture(context: LaunchContext) -> LaunchCheck:
    check = LaunchCheck("model-config", "facts of the model's config fit the tree and the launch")
    file = context.given_model.config_file if context.given_model else context.source
    with check.rule(file, "the model's config"):
        read_json(context.model.folder / "config.json")
        if context.changes_config:
            raise Unknowable("the launch overrides the model's config")
    if not check.passed:
        return check
    rules = {"architectures": _served, "model_type": _config_class, "--max-model-len": _window}
    check.run(file, rules, context)
    for key in model_rules.SHARDED_HEADS:
        with check.rule(file, key):
            _divided(context, key)
    check_our_config(context, check)
    return check


def _served(context: LaunchContext) -> None:
    if context.runs_our_model:
        return None
    model, registered = context.model, abilities.registered_models(context.vllm)
    found = f"{listed(model.architectures)}, which is not registered" if model.architectures else ""
    for name in filter(registered.__contains__, model.architectures):
        entry = registered[name]
        try:
            return context.vllm.modules.require_class(entry.full_module, entry.name)
        except Missing as problem:
            found = f"{name}, whose entry leads to no class: {problem}"
    context.unless_plugins_add("more architectures")
    if not model.is_qwen3_5 and any(name.startswith("Transformers") for name in registered):
        raise Unknowable("this release may fall back on transformers' own class")
    hint = "Use a model that this vLLM has a class for."
    if model.is_qwen3_5 and not (context.has_our_model or abilities.takes_our_model(context.vllm)):
        hint = "Our Qwen3.5 model fits vLLM 0.6.3 alone. vLLM has its own from 0.17."
    elif model.is_qwen3_5:
        hint = "Run `patcher apply`, which supplies a model."
        if context.has_our_model:
            hint = f"Name one of {listed(abilities.QWEN3_5_ARCHITECTURES)}."
        elif abilities.has_vendors_model(context.vllm):
            hint = (
                "`patcher apply` registers the classes that the vendor's model has, and "
                f"`--with {abilities.OUR_MODEL}` puts ours in its place."
            )
    expected = "an architecture that this tree serves"
    raise Fault(model.config_file, "architectures", expected, found or "none", hint)


def _config_class(context: LaunchContext) -> None:
    model, vllm = context.model, context.vllm
    model_type = str(model.config.get("model_type"))
    if model_type in abilities.own_configs(vllm):
        return
    transformers = vllm.beside("transformers")
    listings = ("models/auto/configuration_auto.py", "models/auto/auto_mappings.py")
    if transformers and any(model_type in strings(transformers.syntax(f)) for f in listings):
        return
    context.unless_plugins_add("more model types")
    hint = "Run `patcher apply`." if model.is_qwen3_5 else "It needs a newer transformers."
    own_code = model.config.get("auto_map")
    if isinstance(own_code, dict) and "AutoConfig" in own_code:
        if context.options["--trust-remote-code"]:
            raise Unknowable("the model brings its own code for its config")
        hint = "Pass --trust-remote-code, if you trust the model's own code."
    if not transformers or not transformers.has(listings[0]):
        raise Unknowable("the root has no transformers")
    expected = "a type that vLLM or transformers in the root knows"
    raise Fault(model.config_file, "model_type", expected, quoted(model_type), hint)


def _window(context: LaunchContext) -> None:
    flag = "--max-model-len"
    if (asked := context.options[flag]) is None:
        raise Irrelevant
    limit = max(context.model_window, context.model.size("model_max_length") or 0)
    if asked > limit:
        is_allowed = (context.launch.variable(_ALLOW_LONG) or "").strip().lower() in ("1", "true")
        way = "--rope-scaling" if context.has_v063_engine else "--hf-overrides"
        raise (Risk if is_allowed else Fault)(
            context.model.config_file,
            flag,
            f"at most the model's {limit}",
            f"{asked}, which {_ALLOW_LONG} lets through" if is_allowed else str(asked),
            f"Lower it, or extend the model with {way}.",
        )


def _divided(context: LaunchContext, key: str) -> None:
    heads = context.model.size(key)
    if not heads:
        if key == "num_attention_heads" or context.model.is_qwen3_5:
            raise Unknowable("config.json leaves some head counts to the model's class")
        raise Irrelevant
    if not model_rules.can_shard(key, heads, ranks := context.tensor_parallel):
        counts = [(name, context.model.size(name) or 0) for name in model_rules.SHARDED_HEADS]
        sizes = [n for n in range(1, 17) if all(model_rules.can_shard(*it, n) for it in counts)]
        kind = "a divisor or multiple" if key == model_rules.KV_HEADS else "a divisor"
        hint = f"This model takes -tp {listed(sizes)}."
        raise Fault(context.model.config_file, _TP, f"{kind} of {key}, {heads}", str(ranks), hint)
