from patcher.api import Overlay, Replace

OVERLAY = Overlay(
    summary="Give every chunk after a prefix hit its whole block table",
    edits={
        "attention/backends/utils.py": [
            Replace("block_table = computed_block_nums", "block_table = block_tables[seq_id]")
        ]
    },
)
