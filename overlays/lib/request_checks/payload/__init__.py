"""Checks in front of the engine.

A ValueError from here becomes a 400. One from the engine comes too late for that in a stream.
"""

from __future__ import annotations

from typing import Any, Callable


def check_each_request(client: Any, check: Callable[[Any], None]) -> None:
    """`check` is given the sampling parameters."""
    generate = client.generate

    def checked(prompt: Any, sampling_params: Any, *args: Any, **options: Any) -> Any:
        check(sampling_params)
        return generate(prompt, sampling_params, *args, **options)

    client.generate = checked
