from patcher.api import Edits, Installation, Overlay, Unfit, abilities, decorate, layout


def edits(vllm: Installation) -> Edits:
    file = layout.SERVER_FLAGS.find(vllm)
    if file is None:
        raise Unfit(f"no file under entrypoints/ defines {layout.SERVER_FLAGS.definition}")
    return {
        file: decorate(
            "vllm._overlays.logged_api_key.hiding_api_keys", to=layout.SERVER_FLAGS.definition
        )
    }


OVERLAY = Overlay(
    summary="Keep the API key out of the log",
    yields_to=abilities.made_for_qwen3_5,  # A current tree is left alone, unless the user asks.
    edits=edits,
)
