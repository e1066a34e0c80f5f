"""An OCI image layout: a folder of blobs, and an index of tags."""

import contextlib
import hashlib
import os
from functools import partial
from pathlib import Path

import msgspec

from patcher.downloads.cache import image_cache
from patcher.errors import BadInput, Unavailable
from patcher.image import formats
from patcher.image.formats import OCI, Damaged, Descriptor, Manifest, Platform
from patcher.image.reference import LayoutImage
from patcher.image.stored import Blob, StoredImage, choose_platform, resolve
from patcher.image.streams import Chunks, chunks_of, sha256_of
from patcher.wholefiles import write_whole

TAG = "org.opencontainers.image.ref.name"
MARKER = b'{"imageLayoutVersion":"1.0.0"}'


def read(place: LayoutImage, platform: Platform | None) -> StoredImage:
    if not (place.path / "index.json").is_file():
        raise BadInput(f"{place.path} is not an OCI layout: it has no index.json")

    def blob(descriptor: Descriptor) -> Blob:
        path = place.path / blob_name(descriptor)
        found = Blob(descriptor, partial(_fetch, path), str(place))
        if not _has(path, descriptor):
            raise Damaged(str(found), f"{path} is missing, or not of {descriptor.size} bytes")
        return found

    entries = _index(place.path).manifests or []
    tags = list(dict.fromkeys(map(_tag, entries)))
    wanted = default_tag(place)
    if wanted not in tags:
        raise BadInput(
            f"{place.path}: expected the tag {wanted}, found {', '.join(tags) or 'none'}",
            "Name one as oci:DIR:TAG.",
        )
    entry = choose_platform([e for e in entries if _tag(e) == wanted], str(place), platform)
    return resolve(blob(entry).document(), blob, str(place), platform)


def default_tag(place: LayoutImage) -> str:
    """The tag that `place` means: its own, or the layout's only one, or else `latest`."""
    if place.tag or not (place.path / "index.json").is_file():
        return place.tag
    tags = set(map(_tag, _index(place.path).manifests or ()))
    return tags.pop() if len(tags) == 1 else "latest"


def check_writable(place: LayoutImage) -> None:
    folder = place.path
    is_free = not folder.exists() or (folder.is_dir() and not any(folder.glob("[!.]*")))
    if not is_free and not (folder / "oci-layout").is_file():
        raise BadInput(f"{folder} exists, and is not an OCI layout", "Name a new folder.")


def write(image: StoredImage, place: LayoutImage) -> str:
    """The index is replaced last, so a tag never leads to half an image."""
    image, folder, tag = image.as_oci(), place.path, place.tag or "latest"
    write_whole(folder / "oci-layout", [MARKER])
    for blob in (*image.layers, image.config_blob, image.manifest_blob):
        path = folder / blob_name(blob.descriptor)
        if not _is_intact(path, blob.descriptor):
            write_whole(path, blob.read())
            _mark_intact(path)
    entry = msgspec.structs.replace(image.manifest_blob.descriptor, annotations={TAG: tag})
    write_whole(folder / "index.json", _index_with(folder, entry))
    return entry.digest


def blob_name(descriptor: Descriptor) -> str:
    return f"blobs/{descriptor.digest.replace(':', '/')}"


def _index_with(folder: Path, entry: Descriptor) -> Chunks:
    """Runs while the new index is locked, so two builds can't lose each other's tags."""
    path = folder / "index.json"
    index: dict[str, object] = {"schemaVersion": 2, "mediaType": OCI.image_index}
    others = []
    if path.exists():
        tags = map(_tag, _index(folder).manifests or ())
        # Untyped, so that other tools' keys stay.
        index = msgspec.json.decode(path.read_bytes())
        listed = msgspec.convert(index.get("manifests") or [], list[object])
        others = [old for old, tag in zip(listed, tags, strict=True) if tag != _tag(entry)]
    yield msgspec.json.encode({**index, "manifests": [*others, entry]})


def _index(folder: Path) -> Manifest:
    with (folder / "index.json").open("rb") as stream:
        return formats.decode(stream.read(formats.MAX_DOCUMENT_BYTES), Manifest, stream.name)


def _tag(entry: Descriptor) -> str:
    return (entry.annotations or {}).get(TAG, "")


def _has(path: Path, descriptor: Descriptor) -> bool:
    return path.is_file() and path.stat().st_size == descriptor.size


def _is_intact(path: Path, descriptor: Descriptor) -> bool:
    """Whether a stored blob has its digest. It is hashed only if touched since the last time."""
    if not _has(path, descriptor):
        return False
    marker, stamp = _marker_and_stamp(path)
    if marker.is_file() and marker.read_bytes() == stamp:
        return True
    if f"sha256:{sha256_of(_fetch(path))}" != descriptor.digest:
        return False
    _mark_intact(path)
    return True


def _mark_intact(path: Path) -> None:
    marker, stamp = _marker_and_stamp(path)
    with contextlib.suppress(Unavailable):  # With no marker, the next build hashes it again.
        write_whole(marker, [stamp])


def _marker_and_stamp(path: Path) -> tuple[Path, bytes]:
    name, stat = hashlib.sha256(os.fsencode(path.resolve())).hexdigest(), path.stat()
    return image_cache() / "layouts" / name, f"{stat.st_ino} {stat.st_ctime_ns}".encode()


def _fetch(path: Path) -> Chunks:
    with path.open("rb") as stream:
        yield from chunks_of(stream)
