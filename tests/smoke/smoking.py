"""What the smoke tests share."""

from tests.smoke.fake import Quirk, serving
from tests.support import patcher_json


def smoke(*arguments, status=0, **quirk):
    """The JSON report on a fake server with that quirk."""
    with serving(Quirk(**quirk)) as server:
        return patcher_json("smoke", "--url", server.url, *arguments, status=status)


def outcomes(report):
    return {check["name"]: check["status"] for check in report["checks"]}


def answers(status, body, *, to):
    """Intercepts each request that has `to` in its path or its body."""
    return lambda handler: to in handler.path + handler.raw and handler.send(status, body)


def ignores(*fields):
    return lambda body: {name: value for name, value in body.items() if name not in fields}


def says(text):
    return lambda choice: choice.update(content=text)
