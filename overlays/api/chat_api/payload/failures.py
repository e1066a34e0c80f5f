"""Why a request wasn't served, in no protocol's format."""

from __future__ import annotations

import re
from typing import Any

# vLLM has no code for a prompt that is too long, and each release words it in its own way.
_TOO_LONG = re.compile("maximum context length|context length is only|the maximum model length")
_WINDOW = re.compile(r"(?:context length is(?: only)?|model length of) (\d+)")
_PROMPT = re.compile(
    r"(\d+)(?: tokens)? in the messages|(?:has|passed|contains|at least) (\d+) input tokens"
)


def is_too_long(message: str) -> bool:
    return bool(_TOO_LONG.search(message))


class Failure(Exception):
    """A route raises this, and its protocol gives it a shape. `param` is the field at fault."""

    def __init__(self, message: str, status: int = 400, param: str | None = None) -> None:
        super().__init__(message)
        self.message, self.status, self.param = message, status, param

    @classmethod
    def read(cls, error: Any, status: int = 500) -> Failure:
        """From vLLM's error as JSON, which later releases nest. `status` is for one with none."""
        if not isinstance(error, dict):
            return cls(str(error), status)
        if "message" not in error:
            return cls.read(error.get("error") or error.get("detail") or str(error), status)
        code = error.get("code")
        status = code if isinstance(code, int) and 400 <= code < 600 else status
        return cls(str(error["message"]), status, error.get("param"))

    def with_count(self, prompt_tokens: int) -> Failure:
        return Failure(f"{self.message} It has {prompt_tokens} input tokens.", self.status)

    @property
    def is_too_long(self) -> bool:
        """Whether the client should shorten its history."""
        return is_too_long(self.message)

    @property
    def prompt_tokens(self) -> int | None:
        """Of a prompt that is too long. None if the server gave up counting."""
        found = _PROMPT.search(self.message)
        return int(found[1] or found[2]) if found else None

    @property
    def window(self) -> int | None:
        found = _WINDOW.search(self.message)
        return int(found[1]) if found else None
