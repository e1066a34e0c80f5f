"""The manifests and blobs of one repository."""

import contextlib
import re

import httpx

from patcher.image.formats import DOCKER, MAX_DOCUMENT_BYTES, OCI, Damaged, Descriptor, short
from patcher.image.registry.session import Passing, Patience, Session
from patcher.image.stored import Blob
from patcher.image.streams import Chunks, regrouped, reported, skipped, verified

_ACCEPT = {"Accept": ", ".join((OCI.listing, OCI.manifest, DOCKER.listing, DOCKER.manifest))}


class Repository:
    def __init__(self, session: Session, name: str, actions: str) -> None:
        self._session, self._name, self._path = session, name, f"/v2/{name}"
        session.scopes.add(f"repository:{name}:{actions}")

    def manifest(self, tag: str) -> bytes:
        response = self._session.request("GET", f"{self._path}/manifests/{tag}", headers=_ACCEPT)
        if not response.is_success:
            raise self._session.refusal(response, f"give {self._name}:{tag}")
        what = f"The manifest of {self._name}:{tag}"
        if len(response.content) > MAX_DOCUMENT_BYTES:
            raise Damaged(what, "it is too large")
        if (stated := response.headers.get("Docker-Content-Digest", "")).startswith("sha256:"):
            is_signed = "prettyjws" in response.headers.get("Content-Type", "")  # Schema 1.
            return (
                response.content
                if is_signed
                else b"".join(verified([response.content], stated, what))
            )
        return response.content

    def digest_of(self, tag: str) -> str | None:
        response = self._session.request("HEAD", f"{self._path}/manifests/{tag}", headers=_ACCEPT)
        return response.headers.get("Docker-Content-Digest") if response.is_success else None

    def put_manifest(self, tag: str, manifest: Blob) -> None:
        headers = {"Content-Type": manifest.descriptor.media_type}
        path = f"{self._path}/manifests/{tag}"
        response = self._session.request("PUT", path, headers=headers, body=manifest.document)
        if not response.is_success:
            raise self._session.refusal(response, f"tag {self._name}:{tag}")

    def has(self, digest: str) -> bool:
        return self._session.request("HEAD", f"{self._path}/blobs/{digest}").is_success

    def download(self, blob: Descriptor) -> Chunks:
        return regrouped(self._pieces(blob))

    def add(self, blob: Blob) -> bool:
        """Whether the registry could mount it, so that nothing was sent."""
        location = None
        if blob.origin and blob.origin.host == self._session.host:
            source = blob.origin.repository
            self._session.scopes.add(f"repository:{source}:pull")
            path = f"{self._path}/blobs/uploads/?mount={blob.descriptor.digest}&from={source}"
            response = self._session.request("POST", path)
            if response.status_code == 201:
                return True
            if response.status_code == 202:  # It declines by opening an upload.
                location = _location(response)
        self._upload(blob, location)
        return False

    def _pieces(self, blob: Descriptor) -> Chunks:
        patience, offset = Patience(self._session), 0
        while offset < blob.size:
            headers = {"Range": f"bytes={offset}-"} if offset else {}
            try:
                response = self._session.send("GET", f"{self._path}/blobs/{blob.digest}", headers)
                with contextlib.closing(response):
                    if not response.is_success:
                        raise self._session.refusal(response, f"give blob {short(blob.digest)}")
                    repeated = 0 if response.status_code == 206 else offset
                    for piece in skipped(response.iter_raw(), repeated):
                        offset += len(piece)
                        patience.renew()  # A long download may break often, if it gets on.
                        yield piece
                if offset < blob.size:
                    if "Content-Length" in response.headers:
                        return  # That is all that it has, and the digest will say so.
                    raise Passing("the download stopped short")
            except (Passing, httpx.HTTPError) as error:
                patience.bear(error)

    def _upload(self, blob: Blob, location: str | None) -> None:
        patience, offset, furthest = Patience(self._session), 0, 0
        digest = blob.descriptor.digest
        while True:
            try:
                if location is None:
                    location, offset = self._step("POST", f"{self._path}/blobs/uploads/"), 0
                if offset < blob.descriptor.size:
                    location = self._send_rest(blob, location, offset)
                self._step("PUT", str(httpx.URL(location).copy_add_param("digest", digest)))
                return
            except (Passing, httpx.HTTPError) as error:
                patience.bear(error)
            if self.has(digest):  # Only the answer was lost.
                return
            location, offset = self._received(location)
            if offset > furthest:
                furthest = offset
                patience.renew()

    def _send_rest(self, blob: Blob, location: str, offset: int) -> str:
        size = blob.descriptor.size
        headers = {
            "Content-Type": "application/octet-stream",
            "Content-Length": str(size - offset),
            "Content-Range": f"{offset}-{size - 1}",
        }

        def rest() -> Chunks:
            return skipped(reported(blob.read(), size, self._session.progress), offset)

        return self._accepted(self._session.send("PATCH", location, headers, rest))

    def _step(self, method: str, path: str) -> str:
        return self._accepted(self._session.send(method, path))

    def _accepted(self, response: httpx.Response) -> str:
        response.read()
        if response.status_code == 416:
            raise Passing("it lost its place in the upload")
        if not response.is_success:
            raise self._session.refusal(response, f"take a blob for {self._name}")
        return _location(response)

    def _received(self, location: str | None) -> tuple[str | None, int]:
        """Where a broken upload goes on. Some registries can only start again."""
        with contextlib.suppress(Passing, httpx.HTTPError):
            if location:
                with contextlib.closing(self._session.send("GET", location)) as response:
                    # 0-0 stands for no byte as well as for one.
                    found = re.fullmatch(r"0-([1-9]\d*)", response.headers.get("Range", ""))
                    if response.status_code == 204 and found:
                        return _location(response), int(found[1]) + 1
        return None, 0


def _location(response: httpx.Response) -> str:
    return str(response.url.join(response.headers.get("Location", "")))
