"""Talk to an OpenAI-compatible server and read its log, as `smoke` and `sweep` both do."""
