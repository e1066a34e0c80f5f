"""Judge an OpenAI-compatible server by a suite of checks."""
