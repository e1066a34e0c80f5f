import sys

from overlays.lib.qwen3_output.payload import schema

# The grammar imports this module by the name that it has in a patched tree.
sys.modules["vllm._overlays.qwen3_output.schema"] = schema
