"""What our handlers all change in the tree's OpenAIServing."""

from __future__ import annotations

import functools
from collections.abc import AsyncIterator
from typing import Any

from transformers import PreTrainedTokenizerFast
from vllm.entrypoints.openai import protocol
from vllm.entrypoints.openai.serving_engine import OpenAIServing

from ..keep_alive import open_stream
from . import thread_pool
from .errors import with_code
from .tokenizer import GuardedTokenizer

_MAX_TOKENIZED = 2**20  # Tokens in a text that needn't fit max_model_len.


class ServingBase(OpenAIServing):
    def create_error_response(self, *args: Any, **options: Any) -> Any:
        return with_code(super().create_error_response(*args, **options))

    async def _open_stream(self, answer: Any) -> Any:
        if not isinstance(answer, AsyncIterator):
            return answer
        stream = await open_stream(answer)
        return with_code(protocol.ErrorResponse(**stream)) if isinstance(stream, dict) else stream

    def _tokenize_prompt_input(
        self, request: Any, tokenizer: Any, *args: Any, **options: Any
    ) -> Any:
        tokenize, tokenizer = super()._tokenize_prompt_input, self._guarded(request, tokenizer)
        work = functools.partial(tokenize, request, tokenizer, *args, **options)
        return thread_pool.step("tokenize", work)

    def _tokenize_prompt_input_or_inputs(
        self, request: Any, tokenizer: Any, *args: Any, **options: Any
    ) -> Any:
        tokenizer = self._guarded(request, tokenizer)
        prompts = super()._tokenize_prompt_input_or_inputs(request, tokenizer, *args, **options)
        return thread_pool.step("tokenize", lambda: list(prompts))

    def _guarded(self, request: Any, tokenizer: Any) -> Any:
        if not isinstance(tokenizer, PreTrainedTokenizerFast):
            return tokenizer
        is_counted = isinstance(
            request, (protocol.TokenizeCompletionRequest, protocol.DetokenizeRequest)
        )
        most, wording = self.max_model_len, "The prompt has more."
        if is_counted or getattr(request, "truncate_prompt_tokens", None):
            most = max(most, _MAX_TOKENIZED)
            wording = f"The text has more than {most}, which is the limit for tokenizing."
        refusal = f"This model's maximum context length is {self.max_model_len} tokens. {wording}"
        return GuardedTokenizer(tokenizer, most, refusal)
