"""Bring a request's reasoning effort to the template, whichever way the release passes it on."""

from __future__ import annotations

from typing import Any

from ..effort import KEY, in_place_of_null, template_values
from ..settings import Settings


def fit_effort(request: Any, handler: Any, tokenizer: Any, settings: Settings) -> None:
    has_field = KEY in type(request).model_fields
    # The release's own routes set the field after the request is made.
    asked = getattr(request, "_effort", None) or getattr(request, KEY, None)
    if asked in settings.mapped_efforts:
        return
    values = request.chat_template_kwargs or {}
    if fitted := template_values(asked, tokenizer, handler.chat_template):
        request.chat_template_kwargs = {**fitted, **values}
        if has_field:  # From 0.14, the field replaces the template's value.
            request.reasoning_effort = request.chat_template_kwargs[KEY]
    elif has_field and asked is None and not hasattr(request, "build_chat_params"):
        # Until that method came, even a null field did, and Qwen3.8's template raises on null.
        defaults = getattr(handler, "default_chat_template_kwargs", None) or {}
        given = {**defaults, **settings.template_kwargs, **values}.get(KEY)
        request.reasoning_effort = given or in_place_of_null(tokenizer, handler.chat_template)
