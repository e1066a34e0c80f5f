"""The checks of `--mtp`: does the server draft, and does it still say the right things?"""

import itertools
import json
import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from patcher.client.faults import Fault
from patcher.client.http import CHAT, Request
from patcher.client.wire import Json
from patcher.errors import BadInput
from patcher.smoke.answers import Answer, read_answer
from patcher.smoke.expectations import judge_prose, judge_status
from patcher.smoke.results import Unreliable
from patcher.smoke.runner import Probe
from patcher.smoke.session import Session
from patcher.smoke.suite import Expect, Tool
from patcher.speculation.agreement import Generation, compare
from patcher.speculation.checkpoint import mtp_depth
from patcher.speculation.metrics import MetricsDelta, between
from patcher.speculation.scraping import METRICS, measure_delta, scrape, settled

BASELINE, FLOOR = "mtp-baseline", 0.3
_NOT_STARTED = "the server was started without MTP, or its tree has none (--root tells which)"
_PENALTY = 1.5  # The presence penalty that Qwen advises.
# At this temperature, a token more than _COLD_TIE behind the best has odds below 1 in 10^8.
_COLD, _COLD_TIE = 0.02, 0.4
_FORECAST = Tool(
    "Get the weather in a city.", {"type": "object", "properties": {"city": {"type": "string"}}}
)


def _ask(text: str, **fields: Any) -> Json:
    defaults = {"temperature": 0, "max_tokens": 48, "logprobs": True, "top_logprobs": 5}
    return {"messages": [{"role": "user", "content": text}], **defaults, **fields}


_STORY = "Write a short story about a lighthouse keeper."
_STREAMED: Json = {"stream": True, "stream_options": {"include_usage": True}}
_GREEDY = {
    "greedy": [
        _ask("Explain how a hash table handles collisions."),
        _ask("Write a Python function that merges two sorted lists.", **_STREAMED),
        _ask(_STORY),
    ],
    "penalty": [_ask("Describe the four seasons.", presence_penalty=_PENALTY)],
    "tools": [_ask("What is the weather in Ghent?", tools=[_FORECAST.offered_as("forecast")])],
}


@dataclass
class Mtp:
    tokens: int
    floor: float
    near_tie: float
    has_random_weights: bool  # The text is then not judged as prose.
    is_rehearsal: bool = False  # In a rehearsal, the baseline may reveal random weights.
    depth: int | None = None  # The checkpoint's MTP layers.
    baseline: dict[str, Generation] = field(default_factory=dict)  # By request.
    window: MetricsDelta | None = None

    @property
    def facts(self) -> Json:
        return {
            "tokens": self.tokens,
            "depth": self.depth,
            "exploratory": None if self.depth is None else self.tokens > self.depth,
            "has_baseline": bool(self.baseline),
            "floor": self.floor,
            "acceptance": msgspec.to_builtins(self.window and self.window.acceptance),
        }

    @property
    def recording(self) -> Probe:
        return Probe(BASELINE, "The server answers without speculation", self._record)

    @property
    def probes(self) -> list[Probe]:
        """Sampling comes last, since it is the likeliest to kill the server."""

        return [
            Probe("mtp-acceptance", "Drafts are made, and enough are accepted", self._count),
            Probe(
                "mtp-greedy", "Greedy answers are the baseline's", partial(self._compare, "greedy")
            ),
            Probe(
                "mtp-penalty",
                "So they are with a presence penalty",
                partial(self._compare, "penalty"),
            ),
            Probe("mtp-tools", "So they are with tools offered", partial(self._compare, "tools")),
            Probe("mtp-sampled", "Sampling obeys its temperature and top_k", self._sample),
        ]

    async def _record(self, session: Session) -> str:
        if (await scrape(session.client)).shows_speculation:
            raise Fault("a baseline that doesn't speculate", "counters of drafts in its /metrics")
        for fields in (fields for kind in _GREEDY.values() for fields in kind):
            answer = await _chat(session, fields)
            self.baseline[json.dumps(fields)] = answer.generation
            try:
                self._judge_prose(session, answer)
            except Fault:
                if not self.is_rehearsal:
                    raise
                self.has_random_weights = True
        return "its text isn't prose, so only tokens are judged" if self.has_random_weights else ""

    async def _count(self, session: Session) -> str:
        client, before = session.client, await scrape(session.client)
        answers = [await _chat(session, fields) for fields in _GREEDY["greedy"]]
        own = sum(answer.usage.completion_tokens for answer in answers if answer.usage)
        after = await settled(client, before, own)
        again = itertools.cycle(_GREEDY["greedy"])
        self.window = window = await measure_delta(
            client, (before, after), own, self.tokens, lambda: _chat(session, next(again))
        )
        lack = self._read_depth(session) or _NOT_STARTED
        with client.reproducing(METRICS):
            if not after.is_vllm:
                raise Fault("vLLM's counters at /metrics", "none. Is --disable-log-stats set?")
            if not (after.shows_speculation or window.acceptance):
                raise Fault("counters of drafts", f"none: {lack}")
            if window.doubt:
                raise Unreliable(window.doubt)
            if not (found := window.acceptance):
                raise Fault("drafts", f"none were counted during {own} tokens")
            if after.positions not in (0, self.tokens):
                raise Fault(f"{self.tokens} drafts a round", f"counters for {after.positions}")
            shares = " ".join(f"{share:.0%}" for share in found.per_position)
            seen = f"{found.rate:.1%} accepted" + (f"; by position {shares}" if shares else "")
            if not found.reaches(self.floor):
                raise Fault(f"at least {self.floor:.1%} of the drafts accepted (--floor)", seen)
        deep = f"; exploratory, since the checkpoint's MTP depth is {self.depth}"
        return seen + deep if self.facts["exploratory"] else seen

    def _read_depth(self, session: Session) -> str:
        """Read the MTP depth from the served folder, if it is local. Returns why it has none."""
        folder = Path(session.model.root or "")
        is_here = session.client.endpoint.is_local and folder.is_absolute()
        if self.depth is None and is_here and os.path.isfile(folder / "config.json"):
            try:
                self.depth = mtp_depth(folder)
            except BadInput as error:
                return error.message
        return ""

    async def _compare(self, kind: str, session: Session) -> str:
        before, ties, own = await scrape(session.client), 0, 0
        for fields in _GREEDY[kind]:
            answer = await _chat(session, fields)
            own += len(answer.generation.tokens)
            if expected := self.baseline.get(json.dumps(fields)):
                ties += _require_same(session, "the baseline's", expected, answer, self.near_tie)
            self._judge_prose(session, answer)
        after = await settled(session.client, before, own)
        notes = {
            "there is no baseline to compare with": not self.baseline,
            f"{ties} parted from the baseline at a near tie": ties,
            "served without drafts": after.counts_rounds
            and not between(before, after, 0).acceptance,
        }
        return "; ".join(note for note, holds in notes.items() if holds)

    async def _sample(self, session: Session) -> str:
        """Check sampling by rules that hold for any model, even one with random weights."""
        greedy = await _chat(session, _ask(_STORY))
        cold = await _chat(session, _ask(_STORY, temperature=_COLD))
        _require_same(
            session, f"at a temperature of {_COLD}, the greedy", greedy.generation, cold, _COLD_TIE
        )
        self._judge_prose(session, await _chat(session, _ask(_STORY, temperature=0.7, top_p=0.95)))
        narrow = await _chat(session, _ask(_STORY, temperature=0.7, top_k=2))
        with session.client.reproducing(narrow.request):
            for index, token in enumerate(narrow.generation.tokens):
                least = token.logprob + 1e-3
                ahead = [it for it, logprob in token.alternatives if logprob > least]
                if len(ahead) >= 2:
                    text = narrow.generation.text
                    came = f"token {index} is {token.token!r}, behind {ahead}: {text!r}"
                    raise Fault("with top_k = 2, one of the two likeliest tokens", came)
        self._judge_prose(session, narrow)
        return "" if narrow.generation.tokens else "top_k wasn't judged: there were no logprobs"

    def _judge_prose(self, session: Session, answer: Answer) -> None:
        # max_tokens may cut a call short, which leaves no output.
        is_cut = "tools" in answer.request.fields and answer.choices[0].finish == "length"
        if not (self.has_random_weights or (is_cut and not answer.generation.text.strip())):
            with session.client.reproducing(answer.request):
                try:
                    judge_prose(answer)
                except Fault as fault:
                    fault.expected += " (for a test model, pass --random-weights)"
                    raise


async def _chat(session: Session, fields: Json) -> Answer:
    request = Request(CHAT, {"model": session.model.id, **fields})
    with session.client.reproducing(request):
        response = await session.client.send(request)
        judge_status(Expect(), response)
        return read_answer(request, response)


def _require_same(
    session: Session, whose: str, expected: Generation, answer: Answer, tie: float
) -> bool:
    """Raise unless the two outputs agree. Returns whether they parted at a near tie."""
    request = answer.request
    found = compare(expected, answer.generation, tie, request.fields.get("presence_penalty", 0))
    if found.verdict == "differs":
        where = "" if found.at is None else f"from token {found.at} on, "
        where += "" if found.gap is None else f"which was at least {found.gap:.3f} behind, "
        with session.client.reproducing(request):
            raise Fault(f"{whose} answer: {expected.text!r}", f"{where}{answer.generation.text!r}")
    return found.verdict == "near tie"
