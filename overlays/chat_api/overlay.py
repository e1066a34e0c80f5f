from patcher.api import AddImport, Insert, Overlay, Replace

OVERLAY = Overlay(
    summary="Take today's chat requests, and answer through our parser",
    requires=["qwen3-output", "steering"],
    edits={
        "entrypoints/openai/api_server.py": [
            AddImport("from vllm._overlays.chat_api.request import ChatRequest"),
            AddImport("from vllm._overlays.chat_api.chat import chat_class"),
            AddImport("from vllm._overlays.chat_api.completion import completion_class"),
            Replace("ChatCompletionRequest", "ChatRequest"),
            Replace("OpenAIServingChat", "chat_class(args)", within="init_app_state"),
            Replace("OpenAIServingCompletion", "completion_class(args)", within="init_app_state"),
        ],
        "entrypoints/chat_utils.py": [
            Insert(
                'if "reasoning_content" in message:\n'
                '    result[0]["reasoning_content"] = message["reasoning_content"]',
                before="return result",
                within="_parse_chat_message_content",
            )
        ],
        "core/scheduler.py": [
            AddImport("from vllm._overlays.chat_api.usage import note_cache_hit"),
            Insert(
                "note_cache_hit(seq_group, common_computed_block_nums, self.cache_config)",
                before="do_sample = True",
                within="Scheduler.schedule",
            ),
        ],
    },
)
