from patcher.api import AddImport, Overlay, Replace

OVERLAY = Overlay(
    summary="Run chat answers through our parser, streamed and whole",
    requires=["qwen3-output"],
    edits={
        "entrypoints/openai/api_server.py": [
            AddImport("from vllm._overlays.chat_api.chat import chat_class"),
            Replace("OpenAIServingChat", "chat_class(args)", within="init_app_state"),
        ]
    },
)
