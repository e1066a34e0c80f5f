"""For vLLM 0.6.3: subclasses of its requests and handlers, and hooks in its engine."""
