"""Such a request would wait at the head of the queue for ever, and all others behind it."""

from __future__ import annotations

from typing import Any

from vllm._overlays.request_checks import check_each_request


def limit_choices(client: Any, most: int) -> None:
    def check(params: Any) -> None:
        if params.n > most:  # It holds best_of by now, if that was given.
            raise ValueError(f"n or best_of is {params.n}, but --max-num-seqs is {most}.")

    check_each_request(client, check)
