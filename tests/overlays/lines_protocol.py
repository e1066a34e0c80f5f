"""The smallest other protocol, with a line for each event. Tests hook it into a tree's app."""

import json

from vllm._overlays.chat_api import bridge
from vllm._overlays.chat_api.routes import Protocol, Stream


async def serve(body, raw_request):
    events = await bridge.answer(body, raw_request)
    lines = (json.dumps([type(event).__name__, vars(event)]) + "\n" async for event in events)
    return Stream(lines, str)


async def count(body, raw_request):
    return {"tokens": await bridge.count_tokens(body, raw_request)}


def error_body(failure):
    return {"why": failure.message, "is_too_long": failure.is_too_long}


LINES = Protocol({"/lines": serve, "/lines/count": count}, error_body)


def with_lines(build_app):
    return lambda *args, **options: LINES.add_to(build_app(*args, **options))
