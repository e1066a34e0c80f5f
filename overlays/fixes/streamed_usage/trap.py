from patcher.traps import Trap, causes, has_code

TRAP = Trap(
    file="sequence.py",
    effect="streamed completion_tokens grows by the prompt's length with each chunk",
    detect=has_code(
        "...[-num_new_tokens:]",
        within="Sequence.get_output_token_ids_to_return",
        unless="num_new_tokens == 0",
    ),
    cause=causes.chunked_prefill,
    workaround="pass --enable-chunked-prefill=False",
)
