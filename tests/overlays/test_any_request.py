"""Seeded combinations of every field on every route: no 5xx, broken stream or dead engine."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.overlays.conversations import REPLIES, chat_server
from tests.overlays.field_values import GUIDED, NEEDS, ROUTES, WRONG
from tests.servers import IN_PROCESS, PARSERS, parts, started

_WEIGHTS = (8, 6, 2, 0.5, 0.5)  # Of ROUTES.


def drawn(seed, guided):
    draw = random.Random(seed)
    [route] = draw.choices(list(ROUTES), _WEIGHTS)
    if draw.random() < 0.02:
        return route, draw.choice(WRONG)
    required, fields = ROUTES[route]
    fields = {**fields, **GUIDED} if guided and "stream" in fields else fields
    names = [*required, *draw.sample(list(fields), min(draw.randint(0, 9), len(fields)))]
    names += [name for name in ("stream", "messages") if name in fields and draw.random() < 0.4]
    body = {name: draw.choice(fields[name][0]) for name in names}
    for name in filter(NEEDS.get, names):
        body[NEEDS[name]] = fields[NEEDS[name]][0][0]
    if draw.random() < 0.35:
        name = draw.choice(names)
        body[name] = draw.choice(draw.choice([WRONG, fields[name][1] or WRONG]))
    if "completions" in route:
        if body.get("max_tokens", 1) is None and "messages" in body:  # It would fill the window.
            body["max_completion_tokens"] = 9
        if not guided and "prompt" in body:  # On this route outlines has json_object.
            body = {name: value for name, value in body.items() if value != {"type": "json_object"}}
    return route, body


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def check(server, route, body):
    """Returns whether the request was answered, and not refused."""
    headers = {"content-type": "application/json"}
    response = server.http.post(route, content=json.dumps(body), headers=headers)
    assert response.status_code in (200, 400, 404), response.text
    if response.status_code != 200:
        message = response.json()["message"]
        assert message
        assert not any(sign in message for sign in ("'loc'", "pydantic", "validation error"))
        return False
    if "completions" not in route:
        return bool(strict_json(response.text))

    if "event-stream" in response.headers["content-type"]:
        *events, done = [line[6:] for line in response.text.split("\n") if line[:6] == "data: "]
        assert done == "[DONE]"
        chunks = list(map(strict_json, events))
    else:
        chunks = [strict_json(response.text)]
    if "error" in chunks[-1] and len(chunks) == 1:  # The engine's refusal, too late for a status.
        assert chunks[0]["error"]["code"] == 400
        return False
    assert not any("error" in chunk for chunk in chunks), chunks[-1]
    prompt = body.get("prompt")
    is_batch = isinstance(prompt, list) and isinstance(prompt[0], str | list)
    choices = (body.get("n") or 1) * (len(prompt) if is_batch else 1)
    ended = [c["index"] for chunk in chunks for c in chunk["choices"] if c["finish_reason"]]
    assert sorted(ended) == list(range(choices))
    return True


def check_all(server, seeds, guided=False):
    def outcome(seed):
        route, body = drawn(seed, guided)
        try:
            return check(server, route, body)
        except (AssertionError, httpx.HTTPError) as error:
            return f"seed {seed}: {route} {json.dumps(body)[:900]}: {error!r:.300}"

    with ThreadPoolExecutor(3) as clients:  # So that unlike requests share a step.
        outcomes = list(clients.map(outcome, seeds))
    faults = [one for one in outcomes if isinstance(one, str)]
    assert not faults, "\n".join(faults[:10])
    assert sum(outcomes) > len(seeds) / 3
    assert server.http.get("/health").is_success
    assert parts(server.answer("[sky]", max_tokens=2, temperature=0))["finish_reason"] == "length"


@pytest.fixture
def server(servers, roots, tree):
    return chat_server(servers, roots(tree, patched=True))


def test_every_field_of_every_route_has_values(server):
    described = server.http.get("/openapi.json").json()
    posted = {route: item["post"] for route, item in described["paths"].items() if "post" in item}
    assert posted.keys() == ROUTES.keys()
    for route, operation in posted.items():
        schema = operation["requestBody"]["content"]["application/json"]["schema"]
        for kind in schema.get("anyOf", [schema]):
            fields = described["components"]["schemas"][kind["$ref"].rpartition("/")[2]]
            assert fields["properties"].keys() <= {*ROUTES[route][1], *GUIDED}, route


def test_any_request(server):
    check_all(server, range(300))


@pytest.mark.thorough
@pytest.mark.parametrize("flags", [PARSERS, ()], ids=["our flags", "no flags"])
def test_any_request_to_an_engine_in_the_servers_process(roots, tree, tmp_path, flags):
    root, limit = roots(tree, patched=True), ("--max-num-seqs", "4")
    with started(tmp_path, root, *flags, *limit, IN_PROCESS, replies=REPLIES) as server:
        check_all(server, range(300, 500), guided=not flags)
