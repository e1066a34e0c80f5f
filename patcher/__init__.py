"""Patch a vendor's vLLM tree, prove the result, and undo it."""

__version__ = "0.1.0"
