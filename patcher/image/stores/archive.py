"""The archive of `docker save` and `docker load`, in its old layout or its new one."""

import posixpath
import re
import tarfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from patcher.errors import BadInput
from patcher.image import formats
from patcher.image.formats import OCI, ZSTD, Damaged, Descriptor, Manifest, Platform
from patcher.image.reference import ArchiveImage, parse_name
from patcher.image.stored import Blob, StoredImage
from patcher.image.stores.layout import MARKER, TAG, blob_name
from patcher.image.streams import Chunks, chunks_of, compression, sha256_of
from patcher.wholefiles import write_whole

_MEDIA_TYPES = {"gzip": OCI.gzip, "zstd": ZSTD, None: OCI.plain}


class _Entry(msgspec.Struct, rename="pascal"):
    """One image in manifest.json, which both layouts have."""

    config: str
    repo_tags: list[str] | None = None
    layers: list[str] | None = None


@dataclass(frozen=True)
class _Archive:
    path: Path
    members: dict[str, tarfile.TarInfo]

    def member(self, name: str) -> tarfile.TarInfo:
        found = self.members.get(posixpath.normpath(name))
        if found and (found.issym() or found.islnk()):  # A layer that occurs twice.
            folder = posixpath.dirname(found.name) if found.issym() else ""
            found = self.members.get(posixpath.normpath(posixpath.join(folder, found.linkname)))
        if not (found and found.isfile()):
            raise BadInput(
                f"{self.path} is not a whole image: it lacks {name}",
                "Make it with `docker save`. Only `docker load` can read one made with --thin.",
            )
        return found

    def fetch(self, name: str, most: int | None = None) -> Chunks:
        member = self.member(name)
        with self.path.open("rb") as stream:
            stream.seek(member.offset_data)
            yield from chunks_of(stream, min(member.size, most or member.size))

    def document(self, name: str) -> bytes:
        return b"".join(self.fetch(name, formats.MAX_DOCUMENT_BYTES))

    def blob(self, name: str, diff_id: str | None) -> Blob:
        packing = compression(b"".join(self.fetch(name, 4)))
        digest = (packing is None and diff_id) or self._digest(name)
        descriptor = Descriptor(_MEDIA_TYPES[packing], digest, self.member(name).size)
        return Blob(descriptor, partial(self.fetch, name), str(self.path))

    def _digest(self, name: str) -> str:
        named = re.search("[0-9a-f]{64}", posixpath.basename(name))
        return f"sha256:{named[0] if named else sha256_of(self.fetch(name))}"


def read(place: ArchiveImage, platform: Platform | None) -> StoredImage:
    archive = _open(place.path)
    listing = f"manifest.json of {place.path}"
    entry = _choose(formats.decode(archive.document("manifest.json"), list[_Entry], listing), place)
    config = archive.blob(entry.config, None).document()
    diff_ids = iter(StoredImage(config, ()).diff_ids)
    layers = [archive.blob(name, next(diff_ids, None)) for name in entry.layers or ()]
    name = place.name or next(iter(entry.repo_tags or ()), "")
    image = StoredImage(config, layers, digest=formats.digest_of(config), name=name)
    return image.checked(str(place), platform)


def write(image: StoredImage, place: ArchiveImage, leave_out: int = 0) -> str:
    write_whole(place.path, packed(image, place.name, leave_out))
    return image.config_blob.descriptor.digest


def packed(image: StoredImage, name: str, leave_out: int = 0) -> Chunks:
    """The archive's bytes in the OCI layout, without the first `leave_out` layers.

    Old daemons load this layout too. A daemon doesn't open a layer that it has already. The
    listing comes last, so a stream that breaks off loads nothing.
    """
    image = image.as_oci()
    blobs = (*image.layers[leave_out:], image.config_blob, image.manifest_blob)
    names = {TAG: parse_name(name).tag, "io.containerd.image.name": name} if name else None
    indexed = msgspec.structs.replace(image.manifest_blob.descriptor, annotations=names)
    layers = [blob_name(layer.descriptor) for layer in image.layers]
    entry = _Entry(blob_name(image.config_blob.descriptor), [name] if name else [], layers)
    files = {
        **{blob_name(blob.descriptor): blob for blob in blobs},
        "oci-layout": Blob.of("", MARKER),
        "index.json": Blob.of(
            "", msgspec.json.encode(Manifest(2, OCI.image_index, manifests=[indexed]))
        ),
        "manifest.json": Blob.of("", msgspec.json.encode([entry])),
    }
    for path, blob in files.items():
        header = tarfile.TarInfo(path)
        header.size = blob.descriptor.size
        yield header.tobuf()
        yield from filter(None, blob.read())
        if padding := -header.size % tarfile.BLOCKSIZE:
            yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _open(path: Path) -> _Archive:
    if not path.is_file():
        raise BadInput(f"{path}: there is no such file")
    with path.open("rb") as stream:
        if packing := compression(stream.peek(4)):
            raise BadInput(
                f"{path} is compressed, so its layers can't be reached one by one",
                f"Inflate it with `{packing} -d`.",
            )
        try:
            with tarfile.open(fileobj=stream, mode="r:") as archive:
                return _Archive(path, {posixpath.normpath(m.name): m for m in archive})
        except tarfile.TarError as error:
            raise Damaged(str(path), f"not a whole tar archive: {error}") from None


def _choose(entries: list[_Entry], place: ArchiveImage) -> _Entry:
    if len(entries) == 1 and not place.name:
        return entries[0]
    tagged = {tag: entry for entry in entries for tag in entry.repo_tags or ()}
    for tag, entry in tagged.items():
        if place.name and parse_name(tag) == parse_name(place.name):
            return entry
    found = ", ".join(tagged) or "no tag"
    raise BadInput(
        f"{place.path}: expected {place.name or 'one image'}, found {found}",
        "Name one as docker-archive:FILE:NAME:TAG.",
    )
