from patcher.api import (
    AddEntry,
    Edit,
    Edits,
    Insert,
    Installation,
    Needless,
    Overlay,
    Skipped,
    abilities,
)


def edits(vllm: Installation) -> Edits:
    if reason := abilities.made_for_qwen3_5(vllm):
        raise Needless(reason)
    if not abilities.has_vendors_model(vllm):
        raise Needless("the tree has no Qwen3.5 model of its own to register")
    working = abilities.qwen3_5_architectures(vllm)
    lacking = [name for name in abilities.QWEN3_5_ARCHITECTURES if name not in working]
    if not lacking:
        raise Needless("all four names lead to a class already")
    entries = [
        entry(vllm, architecture, model)
        for architecture in lacking
        if (model := abilities.vendors_class(vllm, architecture))
    ]
    if not entries:
        raise Skipped("no class for the missing names shows in the tree's source")
    return {abilities.MODEL_REGISTRY: entries}


def entry(vllm: Installation, architecture: str, model: abilities.Model) -> Edit:
    """This table merges the others, so an entry at its end wins over one that leads nowhere."""
    value = f'("{model.module}", "{model.name}")'
    if vllm.holds(abilities.MODEL_REGISTRY, f"_VLLM_MODELS = {{{architecture!r}: ...}}"):
        return Insert(f'_VLLM_MODELS["{architecture}"] = {value}', after="_VLLM_MODELS = ...")
    return AddEntry(
        "_VLLM_MODELS", architecture, value, leads_to=f"{model.full_module}:{model.name}"
    )


OVERLAY = Overlay(
    summary="Point Qwen3.5's architecture names at the tree's model",
    overridden_by=["qwen3-5-model"],
    edits=edits,
)
