from patcher.api import AddImport, Insert, Overlay

OVERLAY = Overlay(
    summary="Refuse more choices than can ever be scheduled together",
    mends=["too-many-choices"],
    requires=["request-checks"],
    edits={
        "entrypoints/openai/api_server.py": [
            AddImport("from vllm._overlays.too_many_choices import limit_choices"),
            Insert(
                "limit_choices(engine_client, args.max_num_seqs)",
                before="state.engine_client = engine_client",
                within="init_app_state",
            ),
        ]
    },
)
