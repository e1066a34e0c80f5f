"""What a sweep stores of each run and each answer."""

from typing import Literal

import msgspec

from patcher.speculation.agreement import Generation
from patcher.speculation.metrics import MetricsDelta

_ID = "token_id:"


class Answer(msgspec.Struct):
    """A line of answers.jsonl."""

    id: str  # The prompt's id.
    family: str = ""
    status: int | None = None
    error: str = ""
    first_token: float | None = None  # Seconds from the request.
    seconds: float = 0  # From the request to the last token.
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    finish: str | None = None
    generation: Generation = msgspec.field(name="speech", default_factory=Generation)

    @property
    def is_refused(self) -> bool:
        """Whether the server refused the prompt itself, as when it is too long."""
        return self.status in (400, 413, 422)

    @property
    def per_token(self) -> float | None:
        if self.first_token is None or self.completion_tokens < 2:
            return None
        return (self.seconds - self.first_token) / (self.completion_tokens - 1)

    @property
    def token_ids(self) -> list[int] | None:
        """The ids of the generated tokens, or None unless the server gave every one."""
        ids = [t.token.removeprefix(_ID) for t in self.generation.tokens if t.token.startswith(_ID)]
        is_whole = len(ids) == self.completion_tokens and all(map(str.isdecimal, ids))
        return list(map(int, ids)) if ids and is_whole else None


class Run(msgspec.Struct, kw_only=True):
    """run.json: one server, from its start to its stop."""

    format: Literal[1] = 1
    name: str
    lane: str
    variant: str
    command: str
    started: str  # In ISO 8601.
    failure: str = ""
    cause: list[str] = []  # From the log.
    seconds: float = 0  # The time of the measured requests.
    window: MetricsDelta | None = None
    sent_images: bool = False
    cached_tokens: int = 0  # The measured prompts' tokens that hit the prefix cache.
    notes: list[str] = []

    @property
    def doubt(self) -> str:
        return self.window.doubt if self.window else ""
