"""Find out whether a server has what a check `needs`. A fault is never taken for a lack."""

import re

from msgspec.structs import replace

from patcher.client.faults import Fault, Skip
from patcher.smoke.answers import read_answer
from patcher.smoke.filler import tokens_per_sentence
from patcher.smoke.results import REFUSED
from patcher.smoke.session import GREETING, Conversation, Session
from patcher.smoke.suite import Expect, Feature, Step, Tool

_CLOCK = Tool("Get the time of day.", {"type": "object", "properties": {}})
RED_SQUARE = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAACAAAAAgCAIAAAD8GO2jAAAAJ0lEQVR42u3NsQkAAAjAsP"
    "7/tF7hIASyp6lTCQQCgUAgEAgEgi/BAjLD/C5w/SM9AAAAAElFTkSuQmCC"
)
PROBES: dict[Feature, Step] = {
    "thinking": Step(
        ask="Is 91 a prime number?",
        request={"chat_template_kwargs": {"enable_thinking": True}, "max_tokens": 48},
        say="It is 7 times 13.\n</think>\n\nNo.",
    ),
    "tools": Step(
        ask="What time is it? Use the tool.",
        request={"tools": [_CLOCK.offered_as("get_time")], "max_tokens": 48},
        say="<tool_call>\n<function=get_time>\n</function>\n</tool_call>",
        expect=Expect(prose=False),  # max_tokens may cut a call short, which leaves no output.
    ),
}


async def require_feature(session: Session, feature: Feature) -> None:
    probes = {"thinking": _require_thinking, "tools": _require_tools, "images": _require_images}
    if feature in session.server.missing:
        raise Skip("run", session.server.missing[feature])
    if feature == "engine" and not session.server.has_engine:
        raise Skip("run", "it needs a real engine, and this one is scripted")
    if feature in probes:
        await probes[feature](session)


async def drop_refused_hints(session: Session) -> bool:
    """Leave the hints out if the server refuses them, and only them. Returns whether it did."""
    conversation, client = Conversation(session), session.client
    bare = replace(GREETING, without=tuple(session.hints))
    for step, statuses in ((GREETING, (400, 422)), (bare, (200,))):
        request = conversation.request_for(step, None)
        with client.reproducing(request):
            if (await client.send(request)).status not in statuses:
                return False
    session.hints = {}
    return True


async def _require_thinking(session: Session) -> None:
    conversation = Conversation(session, optional=("chat_template_kwargs", "enable_thinking"))
    answer = await conversation.answer(PROBES["thinking"])
    [choice, *_] = answer.choices
    with session.client.reproducing(answer.request):
        if choice.reasoning.strip():
            return
        if re.search("</?think>", choice.content):
            raise Skip("server", "the server has no reasoning parser: think tags are in `content`")
        raise Skip("model", "no reasoning came: the model doesn't think, or no parser is on")


async def _require_images(session: Session) -> None:
    """Skip if the server refuses images. If it takes one, its prompt must grow."""
    conversation, words = Conversation(session), {"type": "text", "text": "Describe this."}
    image = {"type": "image_url", "image_url": {"url": RED_SQUARE}}
    shown, plain = (
        Step(
            request={"messages": [{"role": "user", "content": parts}], "max_tokens": 1},
            expect=Expect(prose=False),
        )
        for parts in ([image, words], [words])
    )
    request = conversation.request_for(shown, None)
    with session.client.reproducing(request):
        response = await session.client.send(request)
        if 400 <= response.status < 500:
            raise Skip("run", f"{REFUSED}images ({response})")
        conversation.judge_status(shown, request, response)
        tokens = read_answer(request, response).prompt_tokens
        if tokens <= (await conversation.answer(plain)).prompt_tokens:
            raise Fault("an image to add to prompt_tokens", f"{tokens} with it, as without")


async def _require_tools(session: Session) -> None:
    """Skip if the chat template ignores tools. Whether the model calls one decides nothing."""
    conversation = Conversation(session, optional=("tool", "tools"))
    probe = PROBES["tools"]
    offered = await conversation.answer(probe)
    if offered.choices[0].calls:
        return
    plain = await Conversation(session).answer(replace(probe, without=("tools",)))
    with session.client.reproducing(offered.request):
        if offered.prompt_tokens == plain.prompt_tokens:
            await tokens_per_sentence(session)  # Fails if prompt_tokens is simply stuck.
            raise Skip("model", "the chat template leaves tools out of the prompt")
