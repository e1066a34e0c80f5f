"""transformers' side: its speed with each way of running experts, and its logits in fp32."""

from __future__ import annotations

import copy
import functools
import io
import sys
from typing import Any

import torch
import transformers
from PIL import Image

from . import checkpoints
from .measuring import (
    COMPARED,
    DEVICE,
    IMAGE_TOKEN,
    LONG,
    ON_GPU,
    PROMPT,
    QUESTION,
    STEPS,
    TASKS,
    WORK,
    error,
    launches,
    report,
    screenshot,
    seconds,
    take_turns,
    tokens,
)


class Generation:
    """A bare loop, which is quicker than `generate`. Like a server, it reads each token."""

    def __init__(self, model: Any, prompts: list[list[int]]) -> None:
        self._model, self._cache = model, None
        self._next = torch.tensor(prompts, device=DEVICE)

    def step(self) -> None:
        output = self._model(self._next, past_key_values=self._cache, logits_to_keep=1)
        self._cache, self._next = output.past_key_values, output.logits.argmax(-1)
        self._next.tolist()

    def decode(self) -> float:
        return sum(seconds(self.step) for _ in range(STEPS))

    def fork(self) -> Generation:
        twin = copy.copy(self)
        twin._cache = copy.deepcopy(self._cache)
        return twin


class Tasks:
    def __init__(self, model: Any, seeing: Any) -> None:
        self._model, self._seeing = model, seeing
        self._processor = transformers.Qwen2VLImageProcessorPil(**checkpoints.PREPROCESSOR)
        self._prefilled = {
            f"decode {count}": Generation(model, [tokens(PROMPT, seed) for seed in range(count)])
            for count in (1, 8)
        }
        for generation in self._prefilled.values():
            generation.step()

    def pace(self, task: str, experts: str) -> float:
        """Tokens or images a second. 0 if it doesn't fit: one way copies experts for each token."""
        self._model.set_experts_implementation(experts)
        if task == "image":
            return 1 / seconds(functools.partial(self._look, screenshot()))
        if task != "prefill":
            return int(task.split()[1]) * STEPS / self._prefilled[task].fork().decode()
        try:
            return PROMPT / seconds(Generation(self._model, [tokens(PROMPT, 0)]).step)
        except torch.OutOfMemoryError:
            return 0

    def _look(self, file: bytes) -> None:
        """From the file to the first token."""
        inputs = self._processor([Image.open(io.BytesIO(file))], return_tensors="pt").to(DEVICE)
        text = [IMAGE_TOKEN] * (len(inputs["pixel_values"]) // 4) + tokens(QUESTION, 0)
        ids = torch.tensor([text], device=DEVICE)
        kinds = (ids == IMAGE_TOKEN).int()
        output = self._seeing(ids, mm_token_type_ids=kinds, logits_to_keep=1, **inputs)
        output.logits.argmax(-1).tolist()

    def best_way(self, task: str) -> str:
        ways = ("batched_mm", "grouped_mm", "eager")
        return max(ways, key=lambda way: max(self.pace(task, way) for _ in range(2)))

    def launches(self, experts: str) -> dict[str, float]:
        self._model.set_experts_implementation(experts)
        return launches(self._prefilled["decode 1"].fork().step)


def long_logits(model: Any) -> Any:
    cache, text = None, torch.tensor([tokens(LONG + COMPARED, "long")], device=DEVICE)
    for piece in [*text[:, : LONG - 1].split(PROMPT, 1), text[:, LONG - 1 : -1]]:
        output = model(piece, past_key_values=cache, logits_to_keep=COMPARED)
        cache = output.past_key_values
    return output.logits[0]


def main() -> None:
    torch.set_grad_enabled(False)
    torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN would plan anew at each token.
    model = checkpoints.build(sys.argv[4], ranks=int(sys.argv[5]))
    tasks = Tasks(model, checkpoints.with_tower(model, sys.argv[4]))
    ways = {task: tasks.best_way(task) for task in TASKS}
    ways["image"] = ways["prefill"]
    model.set_experts_implementation(ways["prefill"])
    exact = long_logits(copy.deepcopy(model).float())
    torch.save(exact.cpu(), WORK / "exact.pt")
    half = error(long_logits(model), exact)
    torch.cuda.empty_cache()
    with take_turns("baseline") as answer_with:
        answer_with(lambda task: tasks.pace(task, ways[task]))
    device = torch.cuda.get_device_name() if ON_GPU else "cpu"
    versions = f"{device}, torch {torch.__version__}, transformers {transformers.__version__}"
    step = tasks.launches(ways["decode 1"])
    report("baseline", {"on": versions, "experts": ways, "error": half, "step": step})


if __name__ == "__main__":
    main()
