"""The steps that are about connections: several at once, and one that is dropped."""

import asyncio

from patcher.client.faults import Fault, Skip
from patcher.client.http import Client
from patcher.smoke.answers import Answer
from patcher.smoke.expectations import judge_text
from patcher.smoke.session import Conversation
from patcher.smoke.suite import Expect, Step
from patcher.speculation.scraping import METRICS, scrape

# vLLM looks for a closed connection once a second.
POLLS, POLL_SECONDS = 16, 0.25


async def take_together(conversation: Conversation, step: Step, before: Answer | None) -> None:
    """Send the step for each of its words at once. No answer may hold another's word."""

    async def take(word: str, variant: Step) -> None:
        if answer := await conversation.take(variant, before):
            asked = (answer.request.text or "").casefold()
            others = tuple(other for other in step.each if other.casefold() not in asked)
            with conversation.session.client.reproducing(answer.request):
                for choice in answer.choices:
                    came = f"for {word}: {choice}"
                    judge_text(Expect(lacks=others), choice.reasoning + choice.content, came)

    outcomes = await asyncio.gather(*map(take, step.each, step.variants()), return_exceptions=True)
    # A fault outweighs a skip.
    for outcome in sorted(filter(None, outcomes), key=lambda error: isinstance(error, Skip)):
        raise outcome


async def drop(conversation: Conversation, step: Step, seconds: float) -> None:
    """Hang up on a request. The server must stop working on it, and serve the next."""
    client = conversation.session.client
    request = conversation.request_for(step, None)
    was_running = await _running(client)
    with client.reproducing(request):
        if response := await client.send_for(request, seconds):
            conversation.judge_status(step, request, response)
            raise Skip("run", f"the answer was whole within {seconds:g} s, before the drop")
        for _ in range(POLLS):
            # The request also makes the engine take a step, which updates the gauge.
            await conversation.require_alive(step, "a dropped one")
            if was_running != 0:
                why = "other requests are running" if was_running else "/metrics has no gauge"
                conversation.caveat = f"no slot was seen to be freed, since {why}"
                return
            if not (running := await _running(client)):
                return
            await asyncio.sleep(POLL_SECONDS)
        raise Fault(
            f"the request to end when its connection was closed, after {seconds:g} s",
            f"vllm:num_requests_running stays at {running}",
        )


async def _running(client: Client) -> int | None:
    with client.reproducing(METRICS):
        gauges = (await scrape(client)).each("vllm:num_requests_running")
    return int(sum(gauges)) if gauges else None
