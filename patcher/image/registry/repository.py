"""The manifests and blobs of one repository."""

import contextlib

import httpx

from patcher.errors import Unavailable
from patcher.image.formats import MANIFEST_TYPES, MAX_DOCUMENT_BYTES, Damaged, Descriptor, short
from patcher.image.registry.retrying import Transient
from patcher.image.registry.session import Session
from patcher.image.registry.upload import Upload, location_of
from patcher.image.stored import Blob
from patcher.image.streams import Chunks, skipped, verified

_ACCEPT = {"Accept": ", ".join(MANIFEST_TYPES)}


class Repository:
    def __init__(self, session: Session, name: str, actions: str) -> None:
        self._session, self._name, self._path = session, name, f"/v2/{name}"
        self._may_mount = True
        session.allow(f"repository:{name}:{actions}")

    def manifest(self, tag: str) -> bytes:
        response = self._session.request("GET", f"{self._path}/manifests/{tag}", headers=_ACCEPT)
        if not response.is_success:
            raise self._session.refusal(response, f"give {self._name}:{tag}")
        what = f"The manifest of {self._name}:{tag}"
        if len(response.content) > MAX_DOCUMENT_BYTES:
            raise Damaged(what, "it is too large")
        stated = response.headers.get("Docker-Content-Digest", "")
        is_signed = "prettyjws" in response.headers.get("Content-Type", "")  # Schema 1.
        if stated.startswith("sha256:") and not is_signed:
            return b"".join(verified([response.content], stated, what))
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

    def add(self, blob: Blob) -> bool:
        """Mount or upload a blob. Returns whether it was mounted."""
        answer = self._mount(blob)
        if answer and answer.status_code == 201:
            return True
        # A registry declines a mount by opening an upload.
        location = location_of(answer) if answer and answer.status_code == 202 else None
        Upload(self._session, self._name, blob).run(
            location, lambda: self.has(blob.descriptor.digest)
        )
        return False

    def _mount(self, blob: Blob) -> httpx.Response | None:
        if not (self._may_mount and blob.origin and blob.origin.host == self._session.host):
            return None
        source = blob.origin.repository
        path = f"{self._path}/blobs/uploads/?mount={blob.descriptor.digest}&from={source}"
        try:
            with self._session.trying(f"repository:{source}:pull"):
                response = self._session.request("POST", path)
                if not response.is_success:
                    raise self._session.refusal(response, f"mount a blob of {source}")
                return response
        except Unavailable as error:
            self._session.progress(f"{error.message}. The blobs will be copied")
            self._may_mount = False
            return None

    def download(self, blob: Descriptor, offset: int) -> Chunks:
        backoff = self._session.backoff()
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
                        backoff.reset()  # Only failures without progress count.
                        yield piece
                if offset < blob.size:
                    if "Content-Length" in response.headers:
                        return  # The registry's blob is short, and the digest will say so.
                    raise Transient("the download stopped short")
            except (Transient, httpx.HTTPError) as error:
                backoff.wait(error)
