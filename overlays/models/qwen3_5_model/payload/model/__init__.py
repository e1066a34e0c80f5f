"""The model itself, in plain torch. It runs on every rank and knows nothing of requests."""
