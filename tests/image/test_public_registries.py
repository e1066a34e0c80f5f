"""The habits of public registries, and the mirrors in Docker's daemon.json."""

import json
import os
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.image import making
from tests.image.gateway import gateway
from tests.image.making import file, layer
from tests.image.test_registry import Pushed, requests
from tests.support import patcher, patcher_json, write

MIB = 1 << 20


@pytest.fixture
def pushed(small, registry):
    return Pushed(small, registry)


def thorough(value):
    return pytest.param(value, marks=pytest.mark.thorough)


def ghcr(exchange):
    """It refuses a chunk over 4 MiB."""
    is_refused = exchange.headers["Content-Range"] and len(exchange.body) > 4 * MIB
    return (416,) if is_refused else None


def artifact_registry(exchange):
    """It takes no chunks."""
    return (405,) if exchange.headers["Content-Range"] else None


def hanging_up(exchange):
    return (None,) if exchange.headers["Content-Range"] else None


def ecr(exchange):
    """It answers a PATCH with 201, and holds more than it reports."""
    if exchange.command == "PATCH":
        status, headers, body = exchange.forward()
        return 201 if status == 202 else status, {**headers, "Range": "0-999"}, body
    return None


@pytest.mark.parametrize("breaks", [False, True])
@pytest.mark.parametrize("habit", [ghcr, *map(thorough, (artifact_registry, hanging_up, ecr))])
def test_a_large_blob_arrives_where_chunks_fail(pushed, registry, habit, breaks):
    base, stand = pushed.small.base_with(layer(file("ballast", os.urandom(5 * MIB)))), {}

    def breaking(exchange):
        if breaks and not stand and len(exchange.body) > 5 * MIB:
            _, headers, _ = exchange.forward(body=exchange.body[:250_000])
            held = "0-999" if habit is ecr else headers["Range"]
            stand.update(Location=headers["Location"], Range=held)
            return (None,)
        return (204, stand) if exchange.asks("GET", "/uploads/") else habit(exchange)

    with gateway(registry, breaking) as front:
        patcher("image", "copy", base, pushed.out(front.host))
    large = [h for h in requests(front, "PATCH", "") if int(h["Content-Length"]) > 4 * MIB]
    assert [large[0]["Content-Range"], large[-1]["Content-Range"]] == [None, None]
    assert (len(large) > 1) == breaks
    making.copy(pushed.out(registry), pushed.small.out)  # skopeo checks each digest.


@pytest.mark.parametrize("both", ["granted", "refused"])
def test_a_mount_gets_a_token_for_its_source_too(pushed, registry, both):
    """As the specification allows, a mount that may not read its source becomes an upload."""

    def habit(exchange):
        token, query = exchange.headers["Authorization"], parse_qs(urlsplit(exchange.path).query)
        if exchange.asks("GET", "/token"):
            if both == "refused" and len(query["scope"]) > 1:
                return (403,)
            return 200, {}, json.dumps({"token": "+".join(query["scope"])}).encode()
        if not token:
            return 401, {"WWW-Authenticate": f'Bearer realm="http://{front.host}/token"'}
        if any(f"repository:{source}:pull" not in token for source in query.get("from", ())):
            return exchange.forward(exchange.path.partition("?")[0])
        return None

    with gateway(registry, habit) as front:
        patcher(*pushed.words(front.host))
    sent = sum(int(headers["Content-Length"]) for headers in requests(front, "PATCH", ""))
    assert (sent > 600_000) == (both == "refused")
    pushed.assert_whole()


@pytest.fixture
def proxy(registry, monkeypatch):
    """It refuses every tunnel, so nothing that is meant for another host leaves loopback."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with gateway(registry) as server:
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://{server.host}")
        yield server


def configure(folder, **settings):
    write(folder / "daemon.json", json.dumps({k.replace("_", "-"): v for k, v in settings.items()}))


@pytest.mark.parametrize("home", ["etc/docker", thorough("config/docker")])
def test_docker_hubs_image_comes_from_the_first_mirror_that_has_it(
    pushed, registry, proxy, tmp_path, home
):
    def under_a_path(exchange):
        path = exchange.path.removeprefix("/hub")
        return (404,) if path == exchange.path else exchange.forward(path)

    with (
        gateway(registry, lambda exchange: (None,)) as dead,
        gateway(registry, lambda exchange: (200, {}, b"<html>For sale</html>")) as parked,
        gateway(registry, under_a_path) as good,
    ):
        mirrors = [f"http://{dead.host}", f"http://{parked.host}/", f"http://{good.host}/hub/"]
        configure(tmp_path / home, registry_mirrors=["me:hunter2@mirror.test", *mirrors])
        built = patcher(*pushed.small.words("--json", base=f"{pushed.name}/base:1"))
    labels = json.loads(built.stdout)["labels"]
    assert labels["org.opencontainers.image.base.name"] == f"docker.io/{pushed.name}/base:1"
    assert requests(good, "GET", pushed.big)
    assert len(dead.seen) == 2
    assert "hunter2" not in built.output


def test_the_next_source_finishes_a_blob_that_a_mirror_breaks_off(
    pushed, registry, proxy, tmp_path
):
    def habit(exchange):
        if not exchange.asks("GET", pushed.big):
            return None
        status, headers, body = exchange.forward()
        return (404,) if exchange.headers["Range"] else (status, headers, body[:70_000])

    with gateway(registry, habit) as first, gateway(registry) as second:
        mirrors = [f"http://{first.host}", f"http://{second.host}"]
        configure(tmp_path / "docker", registry_mirrors=mirrors)
        patcher_json("image", "copy", f"{pushed.name}/base:1", pushed.small.out)
    assert [headers["Range"] for _, _, headers in second.seen] == ["bytes=70000-"]


def test_a_mirror_stands_in_only_for_docker_hub_which_comes_last(pushed, registry, proxy, tmp_path):
    with gateway(registry) as mirror:
        configure(tmp_path / "docker", registry_mirrors=[f"http://{mirror.host}"])
        patcher(*pushed.words(registry))
        assert mirror.seen == []
        assert "docker.io failed 6 times: 501" in pushed.small.refusal(4, base="absent:1")
    assert [path for _, path, _ in mirror.seen] == ["/v2/library/absent/manifests/1"]


def test_a_malformed_daemon_json_stops_nothing(pushed, registry, tmp_path):
    path = write(tmp_path / "docker/daemon.json", '{"registry-mirrors": "one"}')
    assert f"Ignoring {path}" in patcher(*pushed.words(registry)).output


@pytest.mark.parametrize(
    ("host", "entry"), [("registry.test:5000", "registry.test:5000"), ("192.0.2.7", "192.0.2.0/24")]
)
def test_an_insecure_registry_without_tls_is_reached_by_plain_http(
    pushed, proxy, tmp_path, host, entry
):
    """These addresses are reserved, and only the proxy on loopback is ever told of them."""
    configure(tmp_path / "docker", insecure_registries=["other.test", "198.51.100.0/24"])
    patcher(*pushed.words(host), status=4)
    assert proxy.seen == []
    configure(tmp_path / "docker", insecure_registries=[entry])
    patcher(*pushed.words(host))
    assert pushed.is_tagged()
