"""Send one blob: whole, and after a break from where it broke, if the registry takes that."""

import contextlib
import re
from collections.abc import Callable

import httpx

from patcher.image.registry.retrying import Transient
from patcher.image.registry.session import Session
from patcher.image.stored import Blob
from patcher.image.streams import Chunks, skipped, with_progress

_BYTES = {"Content-Type": "application/octet-stream"}
_MAX_STALLS = 2  # Resumed tries in a row that add no byte.


class Upload:
    """`Content-Range` makes a request a chunk, so only a resumed upload sends that header.

    GHCR refuses a chunk over 4 MiB, Artifact Registry refuses any, and ECR may report fewer bytes
    than it has. So when resuming fails, the blob is sent whole from then on.
    """

    def __init__(self, session: Session, repository: str, blob: Blob) -> None:
        self._session, self._repository, self._blob = session, repository, blob
        self._location: str | None = None
        self._offset = 0  # The bytes that the registry has said that it holds.
        self._stalls = 0

    def run(self, location: str | None, has_arrived: Callable[[], bool]) -> None:
        """Upload the blob, with retries. `location` is that of an upload that is already open."""
        self._location = location
        backoff, furthest = self._session.backoff(), 0
        while True:
            try:
                return self._try()
            except (Transient, httpx.HTTPError) as error:
                backoff.wait(error)
            if has_arrived():  # Only the answer was lost.
                return None
            self._find_place()
            if self._offset > furthest:
                furthest = self._offset
                backoff.reset()

    def _try(self) -> None:
        size, offset = self._blob.descriptor.size, self._offset

        def rest() -> Chunks:
            return skipped(with_progress(self._blob.read(), size, self._session.progress), offset)

        send = self._session.send
        location = self._location or self._next(
            send("POST", f"/v2/{self._repository}/blobs/uploads/")
        )
        if offset < size:
            headers = {**_BYTES, "Content-Length": str(size - offset)}
            if offset:
                headers["Content-Range"] = f"{offset}-{size - 1}"
            location = self._next(send("PATCH", location, headers, rest))
        closing = httpx.URL(location).copy_add_param("digest", self._blob.descriptor.digest)
        self._next(send("PUT", str(closing), _BYTES))

    def _next(self, response: httpx.Response) -> str:
        """The URL for the upload's next request. Raises if this response is a refusal."""
        response.read()
        if response.is_success:
            self._location = location_of(response)
            return self._location
        refusal = self._session.refusal(response, f"take a blob for {self._repository}")
        if self._offset:
            self._stalls = _MAX_STALLS
            raise Transient(f"it can't resume an upload ({response.status_code})")
        if response.status_code == 404 and self._location:
            raise Transient("it has forgotten the upload")
        raise refusal

    def _find_place(self) -> None:
        location, offset = self._status() if self._stalls < _MAX_STALLS else (None, 0)
        if offset:
            self._stalls = self._stalls + 1 if offset <= self._offset else 0
        self._location, self._offset = (
            (location, offset) if self._stalls < _MAX_STALLS else (None, 0)
        )

    def _status(self) -> tuple[str | None, int]:
        with contextlib.suppress(Transient, httpx.HTTPError):
            if self._location:
                with contextlib.closing(self._session.send("GET", self._location)) as response:
                    # 0-0 stands for no byte as well as for one.
                    held = response.headers.get("Range", "")
                    found = re.fullmatch(r"(?:bytes[= ])?0-([1-9]\d{0,18})", held)
                    if response.is_success and found and int(found[1]) < self._blob.descriptor.size:
                        return location_of(response), int(found[1]) + 1
        return None, 0


def location_of(response: httpx.Response) -> str:
    return str(response.url.join(response.headers.get("Location", "")))
