"""What we add to the tree's FastAPI app."""

# FastAPI evaluates these annotations, so they are written as Python 3.9 can.

import contextlib
import functools
import inspect
import re
from http import HTTPStatus
from typing import Any, Callable

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware import Middleware
from fastapi.responses import JSONResponse

from ..plain_words import in_plain_words
from .body_limits import BodyLimits
from .errors import respond

_RAW_ERRORS = re.compile(rb"""['"]loc\\?['"]:|validation errors? for""")


def extend_app(build_app: Callable[..., FastAPI]) -> Callable[..., FastAPI]:
    @functools.wraps(build_app)
    def build(*args: Any, **options: Any) -> FastAPI:
        app = build_app(*args, **options)
        app.user_middleware.append(Middleware(BodyLimits))  # Innermost: after the key is checked.
        handler = app.exception_handlers[RequestValidationError]
        app.add_exception_handler(RequestValidationError, functools.partial(_on_invalid, handler))
        # Added last, so that a route of the tree's own wins. A model's name may be a path.
        app.add_api_route("/v1/models/{model:path}", show_model)
        return app

    return build


async def _on_invalid(handler: Any, request: Request, error: RequestValidationError) -> Any:
    """The tree's response to an invalid request stands, unless it is pydantic's raw errors."""
    with contextlib.suppress(TypeError, ValueError):  # The errors may hold what JSON can't.
        answer = handler(request, error)
        answer = await answer if inspect.isawaitable(answer) else answer
        if not _RAW_ERRORS.search(answer.body):
            return answer
    return respond(in_plain_words(error.errors(), error.body))


async def show_model(model: str, request: Request) -> JSONResponse:
    handler = request.app.state.openai_serving_completion
    models = await handler.show_available_models()
    if not model:
        return JSONResponse(models.model_dump())
    for card in models.data:
        if card.id == model:
            return JSONResponse(card.model_dump())
    return respond(f"The model `{model}` does not exist.", HTTPStatus.NOT_FOUND, "NotFoundError")
