"""The patched tree's side: its engine with the known launch's chunks and prefix caching."""

from __future__ import annotations

import contextlib
import gc
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from vllm import EngineArgs, LLMEngine, SamplingParams
from vllm.sampling_params import RequestOutputKind

from .measuring import (
    ACCEPTANCES,
    COMPARED,
    DTYPE,
    LONG,
    ON_GPU,
    PROMPT,
    STEPS,
    WORK,
    error,
    in_turns,
    launches,
    report,
    seconds,
    tokens,
    vocabulary_size,
)

_NUMBERS = itertools.count()


class Server:
    def __init__(self, checkpoint: str, drafts: int = 0) -> None:
        gc.collect()
        speculation = {"method": "mtp", "num_speculative_tokens": drafts}
        arguments = EngineArgs(
            str(WORK / checkpoint),
            skip_tokenizer_init=True,
            dtype=DTYPE,
            max_model_len=4 * LONG + 1024,
            max_num_seqs=8,
            enable_chunked_prefill=True,
            max_num_batched_tokens=2 * PROMPT,
            enable_prefix_caching=True,
            num_gpu_blocks_override=LONG,
            swap_space=0,
            speculative_config=speculation if drafts else None,
        )
        self.engine = LLMEngine.from_engine_args(arguments)

    def add(self, prompt: list[int], count: int, **options: Any) -> str:
        name, delta = str(next(_NUMBERS)), RequestOutputKind.DELTA
        params = SamplingParams(
            max_tokens=count, temperature=0, ignore_eos=True, output_kind=delta, **options
        )
        self.engine.add_request(name, {"prompt_token_ids": prompt}, params)
        return name

    def step(self) -> int:
        """The number of new tokens."""
        return sum(len(output.outputs[0].token_ids) for output in self.engine.step())

    def answer(self, prompt: list[int], count: int = 1, **options: Any) -> None:
        self.add(prompt, count, **options)
        while self.engine.has_unfinished_requests():
            self.step()

    def first_token(self, prompt: list[int]) -> float:
        start, name = time.perf_counter(), self.add(prompt, 2)
        while not self.step():
            pass
        elapsed = time.perf_counter() - start
        self.engine.abort_request(name)
        return elapsed

    @contextlib.contextmanager
    def decoding(self, prompts: list[list[int]]) -> Iterator[None]:
        names = [self.add(prompt, 1000) for prompt in prompts]
        for _ in range(len(prompts) + 1):
            self.step()
        yield
        self.engine.abort_request(names)

    def decode(self, made: list[int], steps: int = STEPS) -> float:
        """The seconds of a run of steps. Each step's number of tokens is added to `made`."""
        return seconds(lambda: made.extend(self.step() for _ in range(steps)))

    def launches(self, sequences: int) -> dict[str, float]:
        with self.decoding([fresh(PROMPT) for _ in range(sequences)]):
            return launches(self.step)


def fresh(count: int) -> list[int]:
    return tokens(count, f"fresh {next(_NUMBERS)}")


def speed(server: Server, theirs: Callable[[str], float]) -> dict[str, Any]:
    figures = {
        "prefill": in_turns(
            lambda: PROMPT / server.first_token(fresh(PROMPT)), lambda: theirs("prefill"), 7
        )
    }

    def decode(count: int) -> dict[str, Any]:
        with server.decoding([fresh(PROMPT) for _ in range(count)]):
            return in_turns(
                lambda: count * STEPS / server.decode([]), lambda: theirs(f"decode {count}"), 15
            )

    figures.update({f"decode {count}": decode(count) for count in (1, 8)})
    history = fresh(LONG)
    server.answer(history)
    figures["cold over cached"] = in_turns(
        lambda: server.first_token(fresh(LONG + 100)),
        lambda: server.first_token(history + fresh(100)),
        7,
    )
    return figures


def peak_memory(server: Server) -> dict[int, float]:
    """MiB that a prompt of each length takes beyond the weights, the states and the KV cache."""
    peaks = {}
    for length in (LONG // 4, LONG, 4 * LONG) if ON_GPU else ():
        torch.cuda.reset_peak_memory_stats()
        server.answer(fresh(length), 4)
        peaks[length] = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**20
    return peaks


def long_error(server: Server) -> dict[str, Any]:
    text, rows = tokens(LONG + COMPARED, "long"), []

    def force(output_ids: list[int], logits: Any) -> Any:
        rows.append(logits.clone())
        logits[text[LONG + len(output_ids)]] = 10_000
        return logits

    server.answer(text[:LONG], COMPARED, logits_processors=[force])
    return error(torch.stack(rows), torch.load(WORK / "exact.pt"))


def mtp() -> list[dict[str, Any]]:
    plain, points = Server("cycling"), []
    region = vocabulary_size() // len(ACCEPTANCES)
    for drafts in range(1, 5):
        drafting = Server("cycling", drafts)
        for index, chance in enumerate(ACCEPTANCES):
            measured = gain(drafting, plain, [*fresh(PROMPT - 1), index * region])
            points.append({"drafts": drafts, "acceptance": chance, **measured})
        del drafting
    return points


def gain(drafting: Server, plain: Server, prompt: list[int]) -> dict[str, float]:
    """Tokens a step, over what a step costs in steps without drafts."""
    made: list[int] = []
    with plain.decoding([prompt]), drafting.decoding([prompt]):
        cost = in_turns(lambda: drafting.decode(made, 4), lambda: plain.decode([], 4), 23)["ratio"]
    per_step = sum(made) / len(made)
    return {"tokens a step": per_step, "cost": cost, "speed-up": per_step / cost}


def main() -> None:
    # Opening waits until transformers' side has written the checkpoints, and is ready.
    with open(WORK / "asked", "w") as asked, open(WORK / "answered") as answered:

        def theirs(task: str) -> float:
            print(task, file=asked, flush=True)
            return float(answered.readline())

        server = Server("random")
        figures = speed(server, theirs)
    figures.update({"error": long_error(server), "peak MiB": peak_memory(server)})
    print(figures, flush=True)
    figures["mtp"] = mtp()
    figures["step"] = {
        "1 sequence": server.launches(1),
        "8 sequences": server.launches(8),
        "3 drafts": Server("cycling", 3).launches(1),
    }
    report("served", figures)


if __name__ == "__main__":
    main()
