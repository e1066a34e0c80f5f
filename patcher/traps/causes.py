"""What in a launch leads to a trap. A cause returns the flag to blame, or None."""

import re
from collections.abc import Callable
from typing import Any, Protocol

from patcher.tree.modules import Unknowable


class Launch(Protocol):
    """What a cause may ask. Where the files can't tell, the trap is reported as not checked."""

    def flag(self, name: str) -> Any:
        """The value that the server would get: the launch's, or the tree's default."""

    def is_set(self, name: str) -> bool:
        """Whether the launch itself gives this --flag or VARIABLE."""

    def model_size(self, *keys: str) -> int | None:
        """The first of these keys that the model's config.json has."""

    def tokenizer_config(self) -> dict[str, Any]: ...
    @property
    def is_qwen3_5(self) -> bool: ...
    @property
    def chunked_prefill(self) -> str | None: ...
    @property
    def prefix_caching(self) -> str | None: ...
    @property
    def in_process(self) -> str | None: ...


Cause = Callable[[Launch], str | None]


def any_launch(launch: Launch) -> str:
    return "any launch"


def chunked_prefill(launch: Launch) -> str | None:
    return launch.chunked_prefill


def prefix_caching(launch: Launch) -> str | None:
    return launch.prefix_caching


def in_process(launch: Launch) -> str | None:
    """The engine runs in the server's own process."""
    return launch.in_process


def tensor_parallel(launch: Launch) -> str | None:
    return "--tensor-parallel-size" if (launch.flag("--tensor-parallel-size") or 1) > 1 else None


def several_sequences(launch: Launch) -> str | None:
    return None if launch.flag("--max-num-seqs") == 1 else "--max-num-seqs"


def qwen3_5(launch: Launch) -> str | None:
    return "--model" if launch.is_qwen3_5 else None


def given(name: str) -> Cause:
    """A --flag or a VARIABLE, whatever its value."""
    if not re.fullmatch(r"--[a-z0-9-]+|[A-Z][A-Z0-9_]*", name):
        raise ValueError(f"expected a name such as --api-key or VLLM_API_KEY, found {name!r}")
    return lambda launch: name if launch.is_set(name) else None


def either(*causes: Cause) -> Cause:
    def cause(launch: Launch) -> str | None:
        found, doubts = _ask(causes, launch)
        if doubts and not any(found):
            raise doubts[0]
        return next(filter(None, found), None)

    return cause


def both(*causes: Cause) -> Cause:
    def cause(launch: Launch) -> str | None:
        found, doubts = _ask(causes, launch)
        if doubts and all(found):
            raise doubts[0]
        return " with ".join(filter(None, found)) if all(found) else None

    return cause


def _ask(causes: tuple[Cause, ...], launch: Launch) -> tuple[list[str | None], list[Unknowable]]:
    """One cause that is known may settle the matter though another isn't."""
    found, doubts = [], []
    for cause in causes:
        try:
            found.append(cause(launch))
        except Unknowable as reason:
            doubts.append(reason)
    return found, doubts
