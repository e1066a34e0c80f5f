import sys

from overlays.api.chat_api.payload import events

# The payload imports this module by the name that it has in a patched tree.
sys.modules["vllm._overlays.chat_api.events"] = events
