"""For vLLM 0.6.4 and later: one decorator each on its start-up, its request and its handler."""
