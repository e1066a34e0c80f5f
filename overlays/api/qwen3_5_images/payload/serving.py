"""Three steps around the server's own handlers, which go on seeing only text.

1. Before the chat handler, each image is loaded, and gives way to its placeholder.
2. When the handler checks the prompt's length, each placeholder is repeated. So usage, /tokenize
   and the context's limit all count image tokens.
3. When the handler gives the prompt to the engine, the pixels go with it.
"""

from __future__ import annotations

import argparse
import contextvars
from typing import Any

from vllm import envs
from vllm._overlays.chat_api.v063.request import ChatRequest, convert_request
from vllm._overlays.qwen3_5_model.image_rules import pixel_limits
from vllm._overlays.qwen3_5_model.images import ImageSettings

from .cache import ImageCache
from .fetching import Fetcher
from .loading import decode_files, read_files
from .parts import ImagePart, find_images, with_placeholders
from .prompt import PromptImages
from .sizing import Sizing

_NONE = PromptImages()
_current = contextvars.ContextVar("images", default=_NONE)  # Of the chat that is being served.


def serve_images(client: Any, model_config: Any, state: Any, args: argparse.Namespace) -> None:
    _load_before(state.openai_serving_chat, _Loader(model_config, args))
    if settings := model_config.image_settings:
        _expand_in(state.openai_serving_chat, settings.token_id)
        _expand_in(state.openai_serving_completion, settings.token_id)  # It only ever refuses.
        _attach_in(client, settings.token_id)


def _load_before(chat: Any, loader: _Loader) -> None:
    create = chat.create_chat_completion

    async def create_with_images(request: Any, *args: Any, **options: Any) -> Any:
        try:
            request = convert_request(ChatRequest, request)
            parts = find_images(request.messages)
            # A kit's handler may call itself with the placeholders, once for each choice.
            images = await loader.load(parts, request) if parts else _current.get()
        except ValueError as error:
            return chat.create_error_response(str(error))
        values = {**chat._settings.template_kwargs, **(request.chat_template_kwargs or {})}
        numbered = bool(values.get("add_vision_id"))
        request.messages = with_placeholders(request.messages, numbered=numbered)
        token = _current.set(images)
        try:
            return await create(request, *args, **options)
        finally:
            _current.reset(token)

    chat.create_chat_completion = create_with_images


def _expand_in(handler: Any, pad: int) -> None:
    validate = handler._validate_input

    def validate_expanded(request: Any, input_ids: list[int], *args: Any, **options: Any) -> Any:
        return validate(request, _current.get().expand(input_ids, pad), *args, **options)

    handler._validate_input = validate_expanded


def _attach_in(client: Any, pad: int) -> None:
    generate = client.generate

    def generate_with_images(prompt: Any, *args: Any, **options: Any) -> Any:
        if (images := _current.get()).decoded:
            located = images.locate(prompt["prompt_token_ids"], pad)
            prompt = {**prompt, "multi_modal_data": {"image": located}}
        return generate(prompt, *args, **options)

    client.generate = generate_with_images


class _Loader:
    def __init__(self, model_config: Any, args: argparse.Namespace) -> None:
        self._model = model_config
        self._allowed_hosts = args.allowed_media_domains or ()
        self._cache = ImageCache(args.mm_processor_cache_gb * 2**30)

    async def load(self, parts: list[ImagePart], request: ChatRequest) -> PromptImages:
        """Raises ValueError, as early as it can, for whatever the engine must not get."""
        sizing = _sizing(self._check_request(parts, request), request)
        files = await read_files(parts, Fetcher(self._allowed_hosts, envs.VLLM_IMAGE_FETCH_TIMEOUT))
        lengths = [sizing.tokens(file.width, file.height) for file in files]
        if request._is_only_tokenized:
            return PromptImages(lengths)
        if sum(lengths) >= (window := self._model.max_model_len):
            raise ValueError(
                f"This model's maximum context length is {window} tokens. However, you requested "
                f"{sum(lengths)} tokens in the images alone. Send fewer, or lower max_pixels."
            )
        return PromptImages(lengths, await decode_files(files, sizing, self._cache))

    def _check_request(self, parts: list[ImagePart], request: ChatRequest) -> ImageSettings:
        settings: ImageSettings | None = self._model.image_settings
        if settings is None:
            raise ValueError(
                f"{parts[0].place} is an image, but this model is served for text only: "
                f"{self._model.why_text_only}."
            )
        if len(parts) > settings.max_images:
            raise ValueError(
                f"The request has {len(parts)} images, but --limit-mm-per-prompt allows "
                f"{settings.max_images}."
            )
        for field in ("use_beam_search", "truncate_prompt_tokens"):  # Each would lose images.
            if getattr(request, field):
                raise ValueError(f"{field} can't be used with images.")
        return settings


def _sizing(settings: ImageSettings, request: ChatRequest) -> Sizing:
    sizing = Sizing(settings.token_side, settings.min_pixels, settings.max_pixels)
    try:
        return sizing.within(pixel_limits(request._new_fields.mm_processor_kwargs or {}))
    except ValueError as error:
        raise ValueError(f"mm_processor_kwargs: {error}.") from None
