"""Measure a server that is up: warm it, time the workload, and read its counters."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from patcher.client.faults import Fault
from patcher.client.http import Client, Request
from patcher.score.reference import Reference
from patcher.score.trace import Record
from patcher.speculation.scraping import measure_delta, scrape, settled
from patcher.sweep.images import BLANK_IMAGE
from patcher.sweep.load import LoadGenerator
from patcher.sweep.plan import Workload
from patcher.sweep.prompts import Prompt
from patcher.sweep.records import Answer, Run
from patcher.sweep.store import ANSWERS

_TEMPLATE_FIELDS = ("model", "messages", "tools", "chat_template_kwargs")


class Failure(Exception):
    """This run can't be measured. The sweep goes on."""


class _Tokens(msgspec.Struct):
    tokens: list[int]


@dataclass(frozen=True)
class Benchmark:
    server: Client
    front: Client  # Where the measured requests go. It may be the server itself.
    model: str
    workload: Workload
    folder: Path

    async def measure(
        self, run: Run, prompts: Sequence[Prompt], warmup: Sequence[Prompt], depth: int
    ) -> None:
        """Fills in `run`, and leaves the answers and the snapshots in the folder."""
        direct = LoadGenerator(self.server, self.model, self.workload)
        has_images = any(prompt.has_images for prompt in prompts)
        run.sent_images = has_images and await _takes_images(direct)
        if not run.sent_images:
            run.notes += ["the server takes no images, so the prompts went without"] * has_images
            prompts, warmup = ([p.without_images() for p in some] for some in (prompts, warmup))

        start = await scrape(self.server)
        warmed, _ = await self._send(direct, warmup, "warmup.jsonl")
        before = await settled(self.server, start, _tokens(warmed))
        load = LoadGenerator(self.front, self.model, self.workload)
        answers, run.seconds = await self._send(load, prompts, ANSWERS)
        if all(answer.error for answer in answers):
            raise Failure(f"every prompt was refused: {answers[0].error}")
        after = await settled(self.server, before, _tokens(answers))

        again = itertools.cycle(prompts)
        run.window = window = await measure_delta(
            self.server, (before, after), _tokens(answers), depth, lambda: direct.ask(next(again))
        )
        run.cached_tokens = max(sum(a.cached_tokens for a in answers), after.hits - before.hits)
        for name, snapshot in (("before", before), ("after", after)):
            (self.folder / f"{name}.prom").write_bytes(snapshot.text.encode())
        (self.folder / "reference.json").write_bytes(Reference.of(before, after, window).encode())
        await self._keep_sequences(direct, prompts, answers)

    async def _send(
        self, load: LoadGenerator, prompts: Sequence[Prompt], file: str
    ) -> tuple[list[Answer], float]:
        answers: list[Answer] = []
        with (self.folder / file).open("wb", buffering=0) as stream:

            def keep(answer: Answer) -> None:
                stream.write(msgspec.json.encode(answer) + b"\n")
                answers.append(answer)
                if answer.error and not answer.is_refused:
                    raise Failure(f"a request failed: {answer.error}")

            return answers, await load.run(prompts, keep)

    async def _keep_sequences(
        self, load: LoadGenerator, prompts: Sequence[Prompt], answers: Sequence[Answer]
    ) -> None:
        """Write sequences.jsonl: the answers as a trace that lacks only its drafts."""
        by_id, records = {answer.id: answer for answer in answers}, []
        for prompt in prompts:
            answer, body = by_id[prompt.id], load.body(prompt)
            if not (output_ids := answer.token_ids):
                continue
            request = Request("/tokenize", {k: body[k] for k in _TEMPLATE_FIELDS if k in body})
            with contextlib.suppress(Fault, ValueError):
                response = await self.server.send(request)
                asked = msgspec.json.decode(response.data, type=_Tokens).tokens
                if len(asked) == answer.prompt_tokens:  # A front service may lengthen a prompt.
                    named = {"id": prompt.id, "family": prompt.family}
                    records.append(
                        Record(**named, tokens=asked + output_ids, gen_start=len(asked), drafts={})
                    )
        (self.folder / "sequences.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(records))


async def _takes_images(load: LoadGenerator) -> bool:
    image = {"type": "image_url", "image_url": {"url": BLANK_IMAGE}}
    question = {"role": "user", "content": [image, {"type": "text", "text": "What is this?"}]}
    return not (await load.ask(Prompt("image", "", [question]))).error


def _tokens(answers: Sequence[Answer]) -> int:
    return sum(answer.completion_tokens for answer in answers)
