"""transformers' side: its speed with each way of running experts, and its logits in fp32."""

from __future__ import annotations

import contextlib
import copy
import sys
from typing import Any

import checkpoints
import torch
import transformers
from measuring import (
    COMPARED,
    DEVICE,
    LONG,
    ON_GPU,
    PROMPT,
    STEPS,
    WORK,
    error,
    launches,
    least,
    report,
    seconds,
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


def speeds(model: Any, prefilled: dict[int, Generation]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    prompt = [tokens(PROMPT, 0)]
    with contextlib.suppress(torch.OutOfMemoryError):  # One way copies an expert for each token.
        found["prefill"] = PROMPT / least(lambda: seconds(Generation(model, prompt).step))
    for count, start in prefilled.items():
        found[f"decode {count}"] = count * STEPS / least(start.fork().decode)
    return found


def long_logits(model: Any) -> Any:
    cache, text = None, torch.tensor([tokens(LONG + COMPARED, "long")], device=DEVICE)
    for piece in [*text[:, : LONG - 1].split(PROMPT, 1), text[:, LONG - 1 : -1]]:
        output = model(piece, past_key_values=cache, logits_to_keep=COMPARED)
        cache = output.past_key_values
    return output.logits[0]


def main() -> None:
    torch.set_grad_enabled(False)
    torch.backends.cuda.enable_cudnn_sdp(False)  # It plans anew for each length, at each token.
    model = checkpoints.build(sys.argv[4])
    prefilled = {n: Generation(model, [tokens(PROMPT, seed) for seed in range(n)]) for n in (1, 8)}
    for generation in prefilled.values():
        generation.step()
    settings = {}
    for experts in ("batched_mm", "grouped_mm", "eager"):
        model.set_experts_implementation(experts)
        settings[experts] = speeds(model, prefilled)
    for experts, figures in settings.items():
        model.set_experts_implementation(experts)
        figures.update(launches(prefilled[1].fork().step))
    model.set_experts_implementation("grouped_mm")
    half = long_logits(model)
    exact = long_logits(model.float())
    torch.save(exact.cpu(), WORK / "exact.pt")
    device = torch.cuda.get_device_name() if ON_GPU else "cpu"
    versions = f"{device}, torch {torch.__version__}, transformers {transformers.__version__}"
    report("baseline", {"on": versions, "settings": settings, "error": error(half, exact)})


if __name__ == "__main__":
    main()
