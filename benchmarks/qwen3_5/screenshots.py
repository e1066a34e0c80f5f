"""The patched tree's side of the benchmark of images."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import torch
from vllm._overlays.qwen3_5_images.decoding import decode
from vllm._overlays.qwen3_5_images.sizing import Sizing
from vllm._overlays.qwen3_5_model.images import Image

from .measuring import IMAGE_TOKEN, ON_GPU, QUESTION, TASKS, in_turns, screenshot
from .server import Server, fresh


class Conversation:
    def __init__(self, server: Server) -> None:
        self._server, settings = server, server.engine.model_config.image_settings
        self._sizing = Sizing(settings.token_side, settings.min_pixels, settings.max_pixels)

    def first_turn(self) -> float:
        """Seconds from a new file to the first token."""
        file = screenshot()
        start = time.perf_counter()
        self._image = Image(0, *decode(file, self._sizing))
        count = self._image.pixels[..., 0].size // self._sizing.side**2
        self._prompt = [IMAGE_TOKEN] * count + fresh(QUESTION)
        self._server.first_token(self._prompt, [self._image])
        return time.perf_counter() - start

    def second_turn(self) -> float:
        """Like the server, this doesn't decode a file that it has just seen."""
        return self._server.first_token(self._prompt + fresh(100), [self._image])


def image_figures(plain: Server, theirs: Callable[[str], float]) -> dict[str, Any]:
    seeing = Server("seeing")
    talk = Conversation(seeing)
    figures = {
        "theirs over ours, seconds": in_turns(lambda: 1 / theirs("image"), talk.first_turn, 7),
        "first over second turn": in_turns(talk.first_turn, talk.second_turn, 7),
    }
    for task in TASKS[:2]:
        paces = (functools.partial(server.pace, task) for server in (seeing, plain))
        figures[f"{task}, with a tower over without"] = in_turns(next(paces), next(paces), 7)
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        talk.first_turn()
        peak = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
        figures["peak MiB"] = peak / 2**20
    return figures
