"""Images made by hand, with Python's tarfile and none of patcher's own writers."""

import gzip
import hashlib
import io
import json
import subprocess
import tarfile

import zstandard

from tests.image.services import tool

OCI = "application/vnd.oci.image"
PACKINGS = {
    "+gzip": lambda data: gzip.compress(data, 1, mtime=0),
    "+zstd": zstandard.compress,
    "": bytes,
}


def member(name, kind=tarfile.REGTYPE, data=b"", **fields):
    header = tarfile.TarInfo(name)
    header.type, header.size = kind, len(data)
    header.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    for key, value in fields.items():
        setattr(header, key, value)
    return header, data


def file(name, text="", **fields):
    return member(name, data=text if isinstance(text, bytes) else text.encode(), **fields)


def folder(name, **fields):
    return member(name, tarfile.DIRTYPE, **fields)


def link(name, target):
    return member(name, tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return member(name, tarfile.LNKTYPE, linkname=target)


def layer(*members, format=tarfile.PAX_FORMAT):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=format) as archive:
        for header, data in members:
            archive.addfile(header, io.BytesIO(data))
    return stream.getvalue()


def layer_of(root):
    return subprocess.check_output(["tar", "-C", root, "--sort=name", "-c", "."])


def sha(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def blob_path(home, digest):
    return home / "blobs" / digest.replace(":", "/")


def put(home, kind, data, **more):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    path = blob_path(home, sha(data))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return {"mediaType": f"{OCI}.{kind}", "digest": sha(data), "size": len(data), **more}


def put_image(home, layers, packing="+gzip", architecture="amd64", **settings):
    platform = {"os": "linux", "architecture": architecture}
    rootfs = {"type": "layers", "diff_ids": list(map(sha, layers))}
    manifest = {
        "schemaVersion": 2,
        "mediaType": f"{OCI}.manifest.v1+json",
        "config": put(home, "config.v1+json", {**platform, "config": settings, "rootfs": rootfs}),
        "layers": [put(home, f"layer.v1.tar{packing}", PACKINGS[packing](tar)) for tar in layers],
    }
    return put(home, "manifest.v1+json", manifest, platform=platform)


def tag(home, entry):
    entry = {**entry, "annotations": {"org.opencontainers.image.ref.name": "1"}}
    (home / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    (home / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    return f"oci:{home}:1"


def layout(home, *layers, **options):
    """Its reference."""
    return tag(home, put_image(home, layers, **options))


def several_platforms(home, layers_by_architecture):
    """With an attestation first, as BuildKit adds one."""
    unknown = {"os": "unknown", "architecture": "unknown"}
    entries = [{**put_image(home, [layer()]), "platform": unknown}]
    entries += [put_image(home, v, architecture=k) for k, v in layers_by_architecture.items()]
    index = {"schemaVersion": 2, "mediaType": f"{OCI}.index.v1+json", "manifests": entries}
    return tag(home, put(home, "index.v1+json", index))


def skopeo(*words):
    command = [tool("skopeo"), "--insecure-policy", *map(str, words)]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def copy(source, destination, *options):
    skopeo(
        "copy", "--src-tls-verify=false", "--dest-tls-verify=false", *options, source, destination
    )
    return destination


def manifest_of(reference):
    return json.loads(skopeo("inspect", "--tls-verify=false", "--raw", reference))


def config_of(reference):
    return json.loads(skopeo("inspect", "--tls-verify=false", "--config", "--raw", reference))


def unpack(reference, bundle):
    """The root that umoci makes of an OCI layout."""
    command = [tool("umoci"), "unpack", "--rootless", "--image", reference[4:], bundle]
    subprocess.run(command, check=True, capture_output=True)
    return bundle / "rootfs"


def top_layer(reference):
    home = reference.split(":")[1]
    digest = manifest_of(reference)["layers"][-1]["digest"]
    with tarfile.open(f"{home}/blobs/{digest.replace(':', '/')}") as archive:
        return {header.name: header for header in archive}
