from patcher.api import Overlay

OVERLAY = Overlay(
    summary="Grammars that hold an answer to a JSON schema or to valid tool calls",
    payloads_of=["qwen3-output"],
)
