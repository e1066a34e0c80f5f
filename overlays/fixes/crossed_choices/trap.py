from patcher.traps import Trap, causes, has_code

TRAP = Trap(
    file="outputs.py",
    effect="the choices of a stream get each other's text",
    detect=has_code(
        "if len(seqs) == 1: ...\nelse: ...",
        "cached_outputs[i]",
        within="RequestOutput.from_seq_group",
    ),
    cause=causes.several_sequences,
    workaround="keep n at 1 in requests",
)
