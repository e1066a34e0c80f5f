from patcher.api import Edits, Installation, Overlay, Skipped, abilities, decorate, layout


def edits(vllm: Installation) -> Edits:
    file = layout.APP.find(vllm)
    if file is None:
        raise Skipped(f"the server has no {layout.APP.definition} to add a route to")
    return {file: decorate("vllm._overlays.messages_api.with_messages", to=layout.APP.definition)}


def own_route(vllm: Installation) -> str:
    if abilities.has_route(vllm, "/v1/messages"):
        return "the tree has a /v1/messages of its own"
    return abilities.made_for_qwen3_5(vllm)


OVERLAY = Overlay(
    summary="Serve Anthropic's Messages API, which Claude Code speaks",
    builds_on=["chat-api"],
    yields_to=own_route,
    edits=edits,
)
