from patcher.api import Overlay, Replace

# Choices are numbered by their rank in likelihood, which changes from one token to the next.
OVERLAY = Overlay(
    summary="Keep each streamed choice under its own index",
    edits={
        "outputs.py": [
            Replace(
                "len(seqs) == 1",
                "len(seqs) == 1 or sampling_params.output_kind == RequestOutputKind.DELTA",
                within="RequestOutput.from_seq_group",
            )
        ]
    },
)
