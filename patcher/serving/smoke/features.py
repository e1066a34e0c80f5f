"""Find out whether a server has what a check `needs`. A fault is never taken for a lack."""

import re

from msgspec.structs import replace

from patcher.serving.client.faults import Skip
from patcher.serving.smoke.filler import tokens_a_sentence
from patcher.serving.smoke.session import GREETING, Conversation, Session
from patcher.serving.smoke.suite import Expect, Feature, Step, Tool

_CLOCK = Tool("Get the time of day.", {"type": "object", "properties": {}})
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
        expect=Expect(prose=False),  # The limit may cut a call short, which leaves nothing.
    ),
}


async def require_feature(session: Session, feature: Feature) -> None:
    if feature != "engine":
        await {"thinking": _require_thinking, "tools": _require_tools}[feature](session)
    elif not session.has_engine:
        raise Skip("run", "it needs a real engine, and this one is scripted")


async def settle_hints(session: Session) -> bool:
    """Leave the hints out if the server refuses them, and only them. Returns whether it did."""
    conversation, client = Conversation(session), session.client
    bare = replace(GREETING, without=tuple(session.hints))
    for step, statuses in ((GREETING, (400, 422)), (bare, (200,))):
        request = conversation.request_for(step, None)
        with client.blaming(request):
            if (await client.send(request)).status not in statuses:
                return False
    session.hints = {}
    return True


async def _require_thinking(session: Session) -> None:
    conversation = Conversation(session, optional=("chat_template_kwargs", "enable_thinking"))
    answer = await conversation.answer(PROBES["thinking"])
    [choice, *_] = answer.choices
    with session.client.blaming(answer.request):
        if choice.reasoning.strip():
            return
        if re.search("</?think>", choice.content):
            raise Skip("server", "the server has no reasoning parser: think tags are in `content`")
        raise Skip("model", "no reasoning came: the model doesn't think, or no parser is on")


async def _require_tools(session: Session) -> None:
    """A model that is shown the tools must call them, so its answer here decides nothing."""
    conversation = Conversation(session, optional=("tool", "tools"))
    probe = PROBES["tools"]
    offered = await conversation.answer(probe)
    if offered.choices[0].calls:
        return
    plain = await Conversation(session).answer(replace(probe, without=("tools",)))
    with session.client.blaming(offered.request):
        if offered.prompt_tokens == plain.prompt_tokens:
            await tokens_a_sentence(session)  # Fails if it is the count that is stuck.
            raise Skip("model", "the chat template leaves tools out of the prompt")
