from patcher.api import Edits, Installation, Overlay, Skipped, abilities, decorate, layout

ROUTE = "/v1/responses"


def edits(vllm: Installation) -> Edits:
    file = layout.APP.find(vllm)
    if file is None:
        raise Skipped(f"the tree has no {layout.APP.definition} to add a route to")
    hook = "vllm._overlays.responses_api.route.add_responses_api"
    return {file: decorate(hook, to=layout.APP.definition)}


def rival(vllm: Installation) -> str:
    if abilities.has_route(vllm, ROUTE):
        return f"the tree has a {ROUTE} of its own"
    return abilities.made_for_qwen3_5(vllm)


OVERLAY = Overlay(
    summary="Serve OpenAI's Responses API, for Codex",
    builds_on=["chat-api"],
    yields_to=rival,
    edits=edits,
)
