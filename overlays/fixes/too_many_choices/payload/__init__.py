"""A request for more choices than --max-num-seqs would block the queue for ever."""

from __future__ import annotations

import argparse
import functools
from typing import Any, Callable

from vllm._overlays.request_checks import check_each_request


def limiting_choices(init_app_state: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(init_app_state)
    def limit_and_init(engine_client: Any, *args: Any, **options: Any) -> Any:
        given = (*args, *options.values())
        most = next(one for one in given if isinstance(one, argparse.Namespace)).max_num_seqs

        def check(params: Any) -> None:
            if params.n > most:  # n holds best_of by now, if that was given.
                raise ValueError(f"n or best_of is {params.n}, but --max-num-seqs is {most}.")

        check_each_request(engine_client, check)
        return init_app_state(engine_client, *args, **options)

    return limit_and_init
