from patcher.api import Insert, Overlay, decorate

OVERLAY = Overlay(
    summary="Keep a failing or slow guided_* grammar from stopping the engine",
    edits={
        "model_executor/guided_decoding/__init__.py": decorate(
            "vllm._overlays.fatal_grammar.contained", to="get_guided_decoding_logits_processor"
        ),
        # Built in the request's own task, it no longer holds up the engine's loop.
        "engine/async_llm_engine.py": [
            Insert(
                'if getattr(params, "guided_decoding", None):\n'
                "    params = await build_guided_decoding_logits_processor_async(\n"
                "        params,\n"
                "        await self.get_tokenizer(lora_request),\n"
                "        self.engine.decoding_config.guided_decoding_backend,\n"
                "    )",
                before="self._request_tracker.add_request(...)",
                within="AsyncLLMEngine.add_request",
            )
        ],
    },
)
