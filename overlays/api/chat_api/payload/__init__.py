"""The chat API for Qwen3.5: a layer around the tree's own handler, which still serves each request.

`v063` and `v064_plus` prepare the request and call that handler. `response_reader` turns what it
returns into `events`, and `openai_chat` renders those as SSE or JSON.

Another protocol adds its `routes`, and gets the same events from `bridge`.
"""
