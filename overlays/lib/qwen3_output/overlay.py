from patcher.api import Overlay

OVERLAY = Overlay(summary="The incremental parser of Qwen3's reasoning and tool calls")
