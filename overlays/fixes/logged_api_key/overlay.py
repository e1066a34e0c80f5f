from patcher.api import (
    AddDecorator,
    AddImport,
    Edits,
    Installation,
    Overlay,
    Unfit,
    abilities,
    layout,
)


def edits(vllm: Installation) -> Edits:
    file = layout.SERVER_FLAGS.find(vllm)
    if file is None:
        raise Unfit(f"no file under entrypoints/ defines {layout.SERVER_FLAGS.definition}")
    return {
        file: [
            AddImport("from vllm._overlays.logged_api_key import hiding_api_keys"),
            AddDecorator("hiding_api_keys", to=layout.SERVER_FLAGS.definition),
        ]
    }


OVERLAY = Overlay(
    summary="Keep the API key out of the log",
    yields_to=abilities.made_for_qwen3_5,  # A current tree is left alone, unless the user asks.
    edits=edits,
)
