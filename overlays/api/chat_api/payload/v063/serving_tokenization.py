"""The tree's handlers of /tokenize, /detokenize and /v1/embeddings."""

from __future__ import annotations

import functools
from typing import Any

from vllm.entrypoints.openai import protocol
from vllm.entrypoints.openai.serving_embedding import OpenAIServingEmbedding
from vllm.entrypoints.openai.serving_tokenization import OpenAIServingTokenization
from vllm.transformers_utils.tokenizer import MistralTokenizer

from . import thread_pool
from .request import ChatRequest
from .serving_chat import by_engine
from .serving_engine import ServingBase


class ServingTokenization(ServingBase, OpenAIServingTokenization):
    async def create_tokenize(self, request: Any, *args: Any, **options: Any) -> Any:
        if isinstance(request, ChatRequest):
            if not isinstance(await self.engine_client.get_tokenizer(None), MistralTokenizer):
                return await by_engine[self.engine_client].tokenize(request)
            # This tokenizer renders straight to tokens, past the step where a chat is stopped.
            known = set(protocol.TokenizeChatRequest.model_fields)
            request = protocol.TokenizeChatRequest(**request.model_dump(include=known))
        create = functools.partial(super().create_tokenize, request, *args, **options)
        return await self._run(create)

    async def create_detokenize(self, request: Any, *args: Any, **options: Any) -> Any:
        tokenizer = await self.engine_client.get_tokenizer(None)
        size = max(self.model_config.get_vocab_size(), len(tokenizer))
        for token in (min(request.tokens), max(request.tokens)) if request.tokens else ():
            if not 0 <= token < size:
                return self.create_error_response(
                    f"Token {token} is not in the vocabulary of {size}."
                )
        create = functools.partial(super().create_detokenize, request, *args, **options)
        return await self._run(create)

    async def _run(self, create: functools.partial[Any]) -> Any:
        try:
            return await thread_pool.handle(create)
        except ValueError as error:  # The tree's handlers let these through as a 500.
            return self.create_error_response(str(error))


class ServingEmbedding(ServingBase, OpenAIServingEmbedding):
    async def create_embedding(self, *args: Any, **options: Any) -> Any:
        return await thread_pool.handle(
            functools.partial(super().create_embedding, *args, **options)
        )
