"""A second protocol, with a line for each event. Tests add it to a tree as middleware."""

import json

from fastapi.responses import JSONResponse, StreamingResponse
from vllm._overlays.chat_api.events import Chunk, chat_events


async def serve(request, call_next):
    if request.url.path != "/lines":
        return await call_next(request)
    from vllm.entrypoints.openai import api_server

    kind = getattr(api_server, "ChatCompletionRequest", None)
    if kind is None:
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest as kind

    chat = kind(**await request.json())
    answer = await chat_events(request.app.state.openai_serving_chat, chat, None)
    if isinstance(answer, Chunk):
        return StreamingResponse(iter([lines(answer)]))
    if hasattr(answer, "model_dump"):
        return JSONResponse(answer.model_dump(), status_code=400)
    return StreamingResponse(lines(chunk) async for chunk in answer)


def lines(chunk):
    return "".join(json.dumps([type(event).__name__, vars(event)]) + "\n" for event in chunk.events)
