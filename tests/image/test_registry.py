"""The layer builder and a real registry."""

import base64
import json
import os
import subprocess
import sys
import threading
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from tests.image import making
from tests.image.gateway import gateway
from tests.image.making import file, layer
from tests.image.services import or_lacking, running_registry, tool
from tests.support import patcher, patcher_json, write

PASSWORD = "correct:horse 马"
BASIC = base64.b64encode(f"me:{PASSWORD}".encode()).decode()


class Pushed:
    """A base in the registry, under names that no other test uses."""

    def __init__(self, small, registry):
        self.small, self.registry = small, registry
        self.name = os.urandom(4).hex()
        self.local = small.base_with(layer(file("ballast", os.urandom(600_000))))
        self.big = making.manifest_of(self.local)["layers"][1]["digest"]
        making.copy(self.local, self.base(registry))

    def base(self, host):
        return f"docker://{host}/{self.name}/base:1"

    def out(self, host):
        return f"docker://{host}/{self.name}/out:1"

    def words(self, host, *options):
        return self.small.words(*options, base=self.base(host), output=self.out(host))

    def is_tagged(self):
        url = f"http://{self.registry}/v2/{self.name}/out/tags/list"
        return bool(httpx.get(url, trust_env=False).json().get("tags"))

    def assert_whole(self):
        copy = making.copy(self.out(self.registry), self.small.out)
        patcher("verify", "--root", making.unpack(copy, self.small.folder / "bundle"))


@pytest.fixture
def pushed(small, registry):
    return Pushed(small, registry)


def requests(server, method, part):
    return [headers for how, path, headers in server.seen if how == method and part in path]


def store_login(tmp_path, **config):
    write(tmp_path / "docker/config.json", json.dumps(config))


def test_the_bases_blobs_are_mounted_and_read_only_once(pushed, registry):
    with gateway(registry) as front:
        first = patcher_json(*pushed.words(front.host))
        assert len(requests(front, "GET", pushed.big)) == 1
        assert sum(int(h["Content-Length"]) for h in requests(front, "PATCH", "")) < 20_000
        assert patcher_json(*pushed.words(front.host))["outputs"] == first["outputs"]
        patcher("verify", "--image", pushed.out(front.host), "--base", pushed.base(front.host))
        assert len(requests(front, "GET", pushed.big)) == 1
    assert first["labels"]["org.opencontainers.image.base.name"] == pushed.base(front.host)[9:]
    pushed.assert_whole()


@pytest.mark.parametrize(("format", "maker"), [("v2s2", "docker"), ("oci", "oci")])
def test_media_types_are_not_mixed(pushed, registry, format, maker):
    def makers(reference):
        manifest = making.manifest_of(reference)
        parts = (manifest, manifest["config"], *manifest["layers"])
        return {part["mediaType"].split(".")[1] for part in parts}

    making.copy(pushed.local, pushed.base(registry), "--format", format)
    patcher(*pushed.words(registry, "--output", pushed.small.out))
    assert (makers(pushed.out(registry)), makers(pushed.small.out)) == ({maker}, {"oci"})


def test_an_index_and_a_digest_name_a_base_and_a_copy_keeps_its_digest(pushed, registry, tmp_path):
    layers = {name: [pushed.small.tar] for name in ("amd64", "arm64")}
    making.copy(
        making.several_platforms(tmp_path / "several", layers), pushed.base(registry), "--all"
    )
    digest = making.sha(
        making.skopeo("inspect", "--tls-verify=false", "--raw", pushed.base(registry)).encode()
    )
    base, last = (
        f"{registry}/{pushed.name}/base@{digest}",
        f"docker://{registry}/{pushed.name}/last:1",
    )
    built = pushed.small.build("--platform=arm64", base=base, output=pushed.out(registry))
    copied = patcher_json("image", "copy", pushed.out(registry), last)
    assert copied["outputs"][0]["digest"] == built["outputs"][0]["digest"]
    assert making.config_of(last)["architecture"] == "arm64"


@pytest.mark.parametrize("refusal", [202, 403, 500])
def test_blobs_are_copied_where_a_mount_is_refused(pushed, registry, refusal):
    def habit(exchange):
        if exchange.asks("POST", "mount="):
            return (
                exchange.forward(exchange.path.partition("?")[0]) if refusal == 202 else (refusal,)
            )
        return None

    with gateway(registry, habit) as front:
        patcher(*pushed.words(front.host))
        assert sum(int(h["Content-Length"]) for h in requests(front, "PATCH", "")) > 600_000
    pushed.assert_whole()


@pytest.mark.parametrize("ranges", ["honoured", "ignored"])
def test_a_broken_download_goes_on_where_it_broke(pushed, registry, ranges):
    def habit(exchange):
        if not exchange.asks("GET", pushed.big):
            return None
        status, headers, body = exchange.forward(**({"Range": None} if ranges == "ignored" else {}))
        count = len(requests(front, "GET", pushed.big)) if ranges == "ignored" else 1
        return status, headers, body[: 70_000 * count]

    with gateway(registry, habit) as front:
        patcher(*pushed.words(front.host))
    starts = [headers["Range"] for headers in requests(front, "GET", pushed.big)]
    assert starts == [None, *(f"bytes={70_000 * n}-" for n in range(1, 9))]
    pushed.assert_whole()


@pytest.mark.parametrize("memory", ["kept", "lost"])
def test_a_broken_upload_goes_on_or_starts_again(pushed, registry, memory):
    stand = {}

    def habit(exchange):
        if exchange.asks("PATCH", "") and len(exchange.body) > 600_000 and not stand:
            part = exchange.forward(body=exchange.body[:250_000])
            stand.update(Location=part[1]["Location"], Range=part[1]["Range"])
            return (None,)
        return (204, stand) if exchange.asks("GET", "/uploads/") and memory == "kept" else None

    with gateway(registry, habit) as front:
        patcher(*pushed.small.words(base=pushed.local, output=pushed.out(front.host)))
    ranges = filter(None, (headers["Content-Range"] for headers in requests(front, "PATCH", "")))
    assert stand
    assert [text.split("-")[0] for text in ranges] == (["250000"] if memory == "kept" else [])
    pushed.assert_whole()


def test_each_request_is_tried_again_after_429_and_5xx(pushed, registry):
    failed = set()

    def habit(exchange):
        request = exchange.command, exchange.path.partition("/uploads/")[0]
        if request not in failed:
            failed.add(request)
            return (429, {"Retry-After": "0"}) if len(failed) % 2 else (503,)
        return None

    with gateway(registry, habit) as front:
        assert "trying again" in patcher(*pushed.words(front.host)).stdout
    assert {method for method, _ in failed} == {"GET", "HEAD", "POST", "PATCH", "PUT"}
    pushed.assert_whole()


@pytest.mark.parametrize("at", [("GET", "/blobs/"), ("PATCH", ""), ("PUT", "/manifests/")])
def test_a_registry_that_drops_out_is_left_without_the_tag(pushed, registry, at):
    down = []

    def habit(exchange):
        down.append(exchange.asks(*at))
        return (None,) if any(down) else None

    with gateway(registry, habit) as front:
        assert "failed 6 times" in patcher(*pushed.words(front.host), status=4).stderr
    assert not pushed.is_tagged()


def test_a_killed_build_leaves_no_tag_and_the_next_one_finishes(pushed, registry):
    reached, killed = threading.Event(), threading.Event()

    def habit(exchange):
        if exchange.asks("PATCH", ""):
            reached.set()
            killed.wait(60)

    with gateway(registry, habit) as front:
        words = list(map(str, pushed.words(front.host)))
        with subprocess.Popen([sys.executable, "-m", "patcher", *words]) as build:
            assert reached.wait(60)
            build.kill()
        killed.set()
        assert not pushed.is_tagged()
        patcher(*words)
    pushed.assert_whole()


@pytest.mark.parametrize("part", ["/manifests/1", "/blobs/"])
def test_bytes_that_are_not_their_digests_are_refused(pushed, registry, part):
    def habit(exchange):
        if exchange.asks("GET", part):
            status, headers, body = exchange.forward()
            return status, headers, body.replace(b"sha256", b"sha255", 1)
        return None

    with gateway(registry, habit) as front:
        assert "is damaged: expected sha256" in patcher(*pushed.words(front.host), status=4).stderr
    assert not pushed.is_tagged()


def test_a_token_is_fetched_with_the_login_and_blob_storage_gets_neither(
    pushed, registry, tmp_path
):
    def habit(exchange):
        given, query = (
            exchange.headers["Authorization"] or "",
            parse_qs(urlsplit(exchange.path).query),
        )
        if exchange.asks("GET", "/token") and given == f"Basic {BASIC}":
            return 200, {}, json.dumps({"token": "+".join(query["scope"])}).encode()
        needed = [f"repository:{name}:pull" for name in query.get("from", ())]
        repository = "/".join(exchange.path.split("/")[2:4])
        needed.append(
            f"repository:{repository}:pull{'' if exchange.command in ('GET', 'HEAD') else ',push'}"
        )
        if not all(scope in given for scope in needed):
            challenge = f'Bearer realm="http://{front.host}/token",service="s",scope="{needed[-1]}"'
            return 401, {"WWW-Authenticate": challenge}
        if exchange.asks("GET", "/blobs/"):
            return 307, {"Location": f"http://{storage.host}{exchange.path}"}
        return None

    with gateway(registry, habit) as front, gateway(registry) as storage:
        assert "docker login" in patcher(*pushed.words(front.host), status=4).stderr
        store_login(tmp_path, auths={front.host: {"auth": BASIC}})
        assert "Mounted" in patcher(*pushed.words(front.host)).stdout
    assert {headers["Authorization"] for _, _, headers in storage.seen} == {None}
    pushed.assert_whole()


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A registry with TLS and a password, and its certificate."""
    home = tmp_path_factory.mktemp("guarded")
    key, certificate = home / "key.pem", home / "ca.crt"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [tool("openssl"), *request.split(), "-keyout", key, "-out", certificate], check=True
    )
    subprocess.run([tool("htpasswd"), "-BbcC", "4", home / "users", "me", PASSWORD], check=True)
    auth = {"htpasswd": {"realm": "test", "path": str(home / "users")}}
    tls = {"tls": {"certificate": str(certificate), "key": str(key)}}
    with or_lacking(running_registry(home, tls, auth=auth)) as host:
        yield host, certificate


@pytest.mark.slow
@pytest.mark.parametrize("kept_in", ["config.json", "a helper"])
def test_dockers_certificates_and_logins_are_used(small, guarded, tmp_path, monkeypatch, kept_in):
    host, certificate = guarded
    words = small.words(output=f"{host}/{kept_in[0]}:1")
    assert f"certs.d/{host}/ca.crt" in patcher(*words, status=4).stderr
    write(tmp_path / f"docker/certs.d/{host}/ca.crt", certificate.read_bytes())
    assert "401" in patcher(*words, status=4).stderr

    if kept_in == "config.json":
        store_login(tmp_path, auths={f"https://{host}": {"auth": BASIC}})
    else:
        answer = json.dumps({"Username": "me", "Secret": PASSWORD})
        write(tmp_path / "docker-credential-own", f"#!/bin/sh\necho '{answer}'\n").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        store_login(tmp_path, credHelpers={host: "own"})
    result = patcher(*words, "--json")
    assert "horse" not in result.output
    assert BASIC not in result.output
    patcher("verify", "--image", f"{host}/{kept_in[0]}:1")


def test_no_error_shows_a_password(pushed, registry, tmp_path, monkeypatch):
    def habit(exchange):
        said = {"errors": [{"message": f"{exchange.headers['Authorization']} is {PASSWORD}"}]}
        return 401, {"WWW-Authenticate": "Basic"}, json.dumps(said).encode()

    write(tmp_path / "docker-credential-own", f"#!/bin/sh\necho '{PASSWORD}'; exit 1\n").chmod(
        0o755
    )
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with gateway(registry, habit) as front:
        for config, status, message in (
            ({"auths": {front.host: {"auth": BASIC}}}, 4, "Basic [hidden] is [hidden]"),
            ({"auths": {front.host: {"auth": PASSWORD}}}, 2, "expected JSON as `docker login`"),
            ({"credsStore": "own"}, 4, "gave no login"),
        ):
            store_login(tmp_path, **config)
            said = patcher(*pushed.words(front.host), "--json", status=status).output
            assert message in said
            assert "horse" not in said


def test_another_host_goes_through_the_proxy_and_needs_leave_for_plain_http(
    pushed, registry, monkeypatch
):
    """The name is a reserved one, and only the proxy on loopback is ever told of it."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with gateway(registry) as proxy:
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://me:hunter2@{proxy.host}")
        patcher(*pushed.words(registry))
        said = patcher(*pushed.words("registry.test"), status=4).output
        assert ("501" in said, "hunter2" in said, proxy.seen) == (
            True,
            False,
            [],
        )  # It asked for TLS.
        patcher(*pushed.words("registry.test", "--plain-http", "registry.test"))
        assert requests(proxy, "PUT", "http://registry.test/")[0]["Proxy-Authorization"]


def test_a_missing_base_is_named(pushed, registry):
    message = pushed.small.refusal(4, base=f"{registry}/absent:1")
    assert "refused to give absent:1: 404 manifest unknown" in message


def test_an_identity_token_is_traded_for_an_access_token(pushed, registry, tmp_path):
    def habit(exchange):
        if exchange.asks("POST", "/token") and b"refresh_token=lasting" in exchange.body:
            return 200, {}, b'{"access_token": "passing"}'
        if exchange.headers["Authorization"] != "Bearer passing":
            return 401, {"WWW-Authenticate": f'Bearer realm="http://{front.host}/token"'}
        return None

    with gateway(registry, habit) as front:
        store_login(tmp_path, auths={front.host: {"identitytoken": "lasting"}})
        patcher(*pushed.words(front.host))
    assert pushed.is_tagged()
