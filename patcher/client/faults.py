"""How a request ends without the answer that was wanted."""

from typing import Literal

Owner = Literal["server", "model", "run"]


class Fault(Exception):
    """The server did something wrong. The texts are raw: a Redactor makes them fit to show."""

    def __init__(self, expected: str, came: str) -> None:
        super().__init__(expected)
        self.expected, self.came = expected, came
        self.repeat = ""  # The command that sends the request again.


class NoResponse(Fault):
    """No whole response came, so the server may be gone."""


class Skip(Exception):
    """The check can't apply, because the server, its model or this run lacks something."""

    def __init__(self, owner: Owner, reason: str) -> None:
        super().__init__(reason)
        self.owner, self.reason = owner, reason
        self.repeat = ""
