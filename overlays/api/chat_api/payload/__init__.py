"""The chat API around Qwen3.5: a layer over the vendor's own, which still does the serving."""
