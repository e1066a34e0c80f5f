"""OpenAI's Responses API, without stored state, as a translation to and from the chat layer.

`protocol` reads the request. `to_chat` makes a chat of it, with `tools` and `history`. `response`
renders the chat's events, as the `items` of its output beside an `echo` of the request. `route`
joins these to HTTP.
"""
