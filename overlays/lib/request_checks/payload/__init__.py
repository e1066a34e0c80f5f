"""Check a request before the engine has it.

A ValueError raised here becomes a 400. In a stream, one from the engine comes after the status.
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
