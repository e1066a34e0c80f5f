from patcher.api import Overlay

OVERLAY = Overlay(summary="Let other overlays refuse a request before the engine has it")
