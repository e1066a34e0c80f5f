"""Pages of /metrics, as vLLM writes them."""


def page(tokens=0, rounds=None, accepted_at=(), born=1.0):
    lines = [
        "# TYPE vllm:generation_tokens_total counter",
        f'vllm:generation_tokens_total{{engine="0"}} {tokens}.0',
        f"process_start_time_seconds {born}",
    ]
    if rounds is not None:
        counter = "vllm:spec_decode_num_"
        lines += [
            f'{counter}drafts_total{{engine="0"}} {rounds}.0',
            f'{counter}draft_tokens_total{{engine="0"}} {rounds * len(accepted_at)}.0',
            f'{counter}accepted_tokens_total{{engine="0"}} {sum(accepted_at)}.0',
        ]
        lines += (
            f'{counter}accepted_tokens_per_pos_total{{engine="0",position="{n}"}} {count}.0'
            for n, count in enumerate(accepted_at)
        )
    return "\n".join(lines) + "\n"
