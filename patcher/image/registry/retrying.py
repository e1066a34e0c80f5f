"""Which failures are worth another try, and the pauses between the tries."""

import time
from collections.abc import Callable

import httpx

from patcher.errors import Unavailable
from patcher.progress import Progress

PAUSES_S = (0.5, 1.0, 2.0, 4.0, 8.0)
_LONGEST_PAUSE_S = 60


class Transient(Exception):
    """A failure that is worth a retry."""

    def __init__(self, problem: str, pause: float = 0) -> None:
        super().__init__(problem)
        self.pause = pause


class Backoff:
    """Counts the failures of one job, and pauses between its tries."""

    def __init__(
        self, host: str, retries: int | None, progress: Progress, redact: Callable[[str], str]
    ) -> None:
        self._host, self._progress, self._redact = host, progress, redact
        self._schedule = PAUSES_S[:retries]
        self.reset()

    def reset(self) -> None:
        self._pauses = iter(self._schedule)

    def wait(self, error: Transient | httpx.HTTPError) -> None:
        host, problem = self._host, self._redact(str(error) or type(error).__name__)
        if "CERTIFICATE_VERIFY_FAILED" in problem or ("[SSL" in problem and "EOF" not in problem):
            raise Unavailable(
                f"{host} can't be reached over TLS: {problem}",
                f"Put its authority in /etc/docker/certs.d/{host}/ca.crt. If it speaks "
                f"plain HTTP, pass --plain-http {host}.",
            )
        pause = next(self._pauses, None)
        if pause is None:
            raise Unavailable(
                f"{host} failed {len(self._schedule) + 1} times: {problem}",
                "Check its name and the proxy variables, or run again later.",
            )
        pause = max(pause, error.pause if isinstance(error, Transient) else 0)
        self._progress(f"{host}: {problem}; trying again in {pause:g} s")
        time.sleep(pause)


def unless_transient(response: httpx.Response) -> httpx.Response:
    status = response.status_code
    if status in (408, 429) or (status >= 500 and status != 501):
        response.close()
        asked = response.headers.get("Retry-After", "")
        pause = min(int(asked), _LONGEST_PAUSE_S) if asked.isdecimal() else 0
        raise Transient(f"{status} {response.reason_phrase}", pause)
    return response
