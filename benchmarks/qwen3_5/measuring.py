"""What all sides of the benchmark share. Each runs as a program, beside its own transformers."""

from __future__ import annotations

import contextlib
import io
import json
import os
import random
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image

WORK, DEVICE, SCALE = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
ON_GPU = DEVICE == "cuda"
DTYPE = "float16" if ON_GPU else "float32"
PROMPT, LONG, LONGEST = 4096 // SCALE, 32768 // SCALE, 235_000 // SCALE
STEPS = max(2, 16 // SCALE)  # In one timed run of decoding.
TASKS = ("prefill", "decode 1", "decode 8")
IMAGE_TOKEN, QUESTION = 0, 60  # A question follows the image.
COMPARED = 32  # Tokens after the long prompt whose logits are compared.
# The cycling checkpoint has a region of tokens for each of these chances that a draft is right.
ACCEPTANCES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


def vocabulary_size() -> int:
    return int(json.loads((WORK / "random/config.json").read_text())["vocab_size"])


def tokens(count: int, seed: object) -> list[int]:
    return random.Random(str(seed)).choices(range(IMAGE_TOKEN + 1, vocabulary_size()), k=count)


def screenshot() -> bytes:
    """A PNG that no cache has seen."""
    size = 1920 // min(SCALE, 6), 1080 // min(SCALE, 6)
    blocks, file = Image.frombytes("RGB", (240, 135), os.urandom(240 * 135 * 3)), io.BytesIO()
    blocks.resize(size, Image.Resampling.NEAREST).save(file, "PNG")
    return file.getvalue()


def seconds(action: Callable[[], Any]) -> float:
    """Time an action, which must itself wait for the GPU."""
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def in_turns(first: Callable[[], float], second: Callable[[], float], runs: int) -> dict[str, Any]:
    """Both sides wait on the host's CPU, whose speed drifts. So each ratio is of neighbours."""
    pairs = [(first(), second()) for _ in range(runs + 1)][1:]
    ratios = sorted(one / other for one, other in pairs)
    return {
        "medians": [statistics.median(pair[side] for pair in pairs) for side in (0, 1)],
        "ratio": statistics.median(ratios),
        "range": [ratios[0], ratios[-1]],
    }


@contextlib.contextmanager
def take_turns(side: str) -> Iterator[Callable[[Callable[[str], float]], None]]:
    """Wait for the patched tree's side. The function that is yielded runs the tasks it asks for."""
    with open(WORK / f"{side}.asked") as asked, open(WORK / f"{side}.answered", "w") as answered:

        def answer_with(pace: Callable[[str], float]) -> None:
            for task in map(str.strip, asked):
                print(pace(task), file=answered, flush=True)

        yield answer_with


def launches(step: Callable[[], Any], steps: int = 4) -> dict[str, float]:
    """What one call asks of the GPU. Time nothing afterwards: the profiler stays attached."""
    if not ON_GPU:
        return {}
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(steps):
            step()
    calls = Counter(event.name for event in profile.events() if event.name.startswith("cu"))

    def count(*words: str) -> float:
        return sum(n for name, n in calls.items() if any(word in name for word in words)) / steps

    return {
        "launches": count("LaunchKernel"),
        "copies": count("Memcpy", "Memset"),
        "synchronisations": count("StreamSynchronize", "EventSynchronize"),
    }


def error(logits: Any, exact: Any) -> dict[str, Any]:
    logits, exact = logits.float().cpu(), exact.float().cpu()
    relative = (logits - exact).norm(dim=1) / exact.norm(dim=1)
    divergence = (exact.softmax(1) * (exact.log_softmax(1) - logits.log_softmax(1))).sum(1)
    return {
        "finite": bool(logits.isfinite().all()),
        "relative, median": relative.median().item(),
        "relative, worst": relative.max().item(),
        "KL, worst": divergence.max().item(),
        "same first choice": (logits.argmax(1) == exact.argmax(1)).float().mean().item(),
    }


def report(side: str, figures: dict[str, Any]) -> None:
    print(side, json.dumps(figures), file=sys.stderr, flush=True)
    (WORK / f"{side}.json").write_text(json.dumps(figures))
