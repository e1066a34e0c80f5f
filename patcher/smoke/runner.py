"""Run one check after another against a server that is up."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from msgspec.structs import replace

from patcher.client.faults import Fault, NoResponse, Owner, Skip
from patcher.progress import Progress
from patcher.smoke.apis import APIS
from patcher.smoke.connections import drop, take_together
from patcher.smoke.features import drop_refused_hints, require_feature
from patcher.smoke.filler import make_filler
from patcher.smoke.results import DOUBTED, Result, Status, Unreliable
from patcher.smoke.session import GREETING, Conversation, Session
from patcher.smoke.suite import FILLER, Check, Feature

_TOO_LATE = "the deadline has passed"


class Probe(NamedTuple):
    """A check that is written in Python. `run` returns a note on its pass."""

    name: str
    about: str
    run: Callable[[Session], Awaitable[str]]


class Runner:
    def __init__(
        self, session: Session, required: Collection[Owner], seconds: float, progress: Progress
    ) -> None:
        self._session, self._progress = session, progress
        self._required = {
            *required,
            *session.server.required,
        }  # Whose lack of a feature is a failure.
        self._deadline = time.monotonic() + seconds
        self._features: dict[Feature, Skip | None] = {}
        self._hints_are_tested = not session.hints or "server" in self._required
        self._stopped = ""  # Why no more checks are run.

    async def run(self, check: Check | Probe, limit: float | None = None) -> Result:
        """Run one check. It fails if it outlasts `limit`."""
        if self._stopped:
            return Result(check.name, "not run", about=check.about, reason=self._stopped)
        started = time.monotonic()

        def result(status: Status, **texts: str) -> Result:
            seconds = round(time.monotonic() - started, 3)
            return Result(check.name, status, seconds, check.about, **texts)

        try:
            done = await asyncio.wait_for(self._within(limit, check), self._deadline - started)
        except asyncio.TimeoutError:
            self._stopped = _TOO_LATE
            return result("not run", reason=self._stopped)
        except Unreliable as doubt:
            return result("not run", reason=f"{DOUBTED}{doubt}")
        except Skip as skip:
            if skip.owner not in self._required:
                return result("skipped", reason=skip.reason)
            expected = "the server and its model to have what this check needs"
            return result("failed", expected=expected, came=skip.reason, repeat=skip.repeat)
        except Fault as fault:
            failed = result("failed", expected=fault.expected, came=fault.came, repeat=fault.repeat)
            if isinstance(fault, NoResponse) and (limit or not await self._responds()):
                self._stopped = f"the server stopped answering during {check.name}"
            return failed
        return result("scripted" if done.was_scripted else "passed", reason=done.caveat)

    async def chat_fault(self, seconds: float) -> Fault | None:
        """The server's fault on a plain chat request, or None if it can take another check."""
        client = self._session.client
        step = replace(GREETING, without=tuple(self._session.hints))
        request = Conversation(self._session).request_for(step, None)
        try:
            with client.reproducing(request):
                response = await client.send_for(request, seconds)
                if response is None or response.status != 200:
                    came = str(response or f"none within {seconds:g} s")
                    raise Fault("an answer to a plain chat request", came)
        except Fault as fault:
            return fault
        return None

    @property
    def has_stopped(self) -> bool:
        return bool(self._stopped) and self._stopped != _TOO_LATE

    async def _within(self, limit: float | None, check: Check | Probe) -> Conversation:
        try:
            return await asyncio.wait_for(self._converse(check), limit)
        except asyncio.TimeoutError:
            expected = f"the check to end within {limit:.0f} s"
            raise NoResponse(expected, "no answer in time") from None

    async def _converse(self, check: Check | Probe) -> Conversation:
        if isinstance(check, Probe):
            return Conversation(self._session, caveat=await check.run(self._session))
        conversation = await self._prepare(check)
        answer = None
        for step in check.steps:
            if step.drop:
                await drop(conversation, step, step.drop)
            elif step.each:
                await take_together(conversation, step, answer)
            else:
                answer = await conversation.take(step, answer)
                if step.expect.status != 200:
                    await conversation.require_alive(step, "a refused one")
        if conversation.caveat and all(step.drop for step in check.steps):
            raise Skip("run", conversation.caveat)
        return conversation

    async def _prepare(self, check: Check) -> Conversation:
        session = self._session
        if not self._hints_are_tested and not all(step.get for step in check.steps):
            self._hints_are_tested, names = True, ", ".join(session.hints)
            if await drop_refused_hints(session):
                self._progress(f"The server refuses {names}, so requests go without")
        for feature in check.needs:
            await self._require(feature)
        tools = [session.suite.tools[name].offered_as(name) for name in check.tools]
        fields = ({"tools": tools} if tools else {}) | check.request
        placeholders = {}
        if check.filler:
            places = max(step.mentions(FILLER) for step in check.steps)
            placeholders[FILLER] = await make_filler(session, check.filler, places)
        api = APIS.get(check.api)
        return Conversation(session, fields, check.optional, check.limits, placeholders, api)

    async def _require(self, feature: Feature) -> None:
        """Skip unless the server has the feature. The answer is cached, but a fault is not."""
        if feature not in self._features:
            try:
                await require_feature(self._session, feature)
                self._features[feature] = None
            except Skip as skip:
                self._features[feature] = skip
        if lack := self._features[feature]:
            raise lack

    async def _responds(self) -> bool:
        """Whether a chat gets a response. /health stays 200 while the engine is blocked."""
        client = self._session.client
        request = Conversation(self._session).request_for(GREETING, None)
        left = self._deadline - time.monotonic()
        try:
            response = await client.send_for(request, min(client.timeout, left))
        except Fault:
            return False
        return response is not None or left < client.timeout  # Silence at the deadline is no fault.
