"""Errors with OpenAI's code where clients act on one."""

# pydantic evaluates these annotations, so they are written as Python 3.9 can.

from http import HTTPStatus
from typing import Optional

from fastapi.responses import JSONResponse
from vllm.entrypoints.openai import protocol

from ..failures import is_too_long


class _ErrorWithCode(protocol.ErrorResponse):
    """vLLM's `code` is the status. OpenAI's clients read `error` first, where there is one."""

    error: dict[str, Optional[str]]


def with_code(response: protocol.ErrorResponse) -> protocol.ErrorResponse:
    if not is_too_long(response.message):
        return response
    error = {
        "message": response.message,
        "type": "invalid_request_error",
        "param": response.param,
        "code": "context_length_exceeded",
    }
    return _ErrorWithCode(**{**response.model_dump(), "error": error})


def respond(
    message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST, kind: str = "BadRequestError"
) -> JSONResponse:
    error = protocol.ErrorResponse(message=message, type=kind, code=status.value)
    return JSONResponse(with_code(error).model_dump(), status_code=status.value)
