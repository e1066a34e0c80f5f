from patcher.api import (
    AddImport,
    Edits,
    Insert,
    Installation,
    Needless,
    Overlay,
    Skipped,
    abilities,
    decorate,
)

OURS = "vllm._overlays.qwen3_5_mtp"


def edits(vllm: Installation) -> Edits:
    if abilities.has_flag(vllm, "--speculative-config"):
        raise Needless("the tree has a --speculative-config of its own")
    if not abilities.takes_our_model(vllm):
        raise Skipped("it drafts for our model, which is built on the engine of vLLM 0.6.3")
    return {
        "engine/arg_utils.py": [
            AddImport(f"from {OURS} import read_speculative_config"),
            Insert(
                "speculative_config: Optional[dict] = None",
                before="def __post_init__(): ...",
                within="EngineArgs",
            ),
            Insert(
                "parser.add_argument(\n"
                '    "--speculative-config",\n'
                "    type=read_speculative_config,\n"
                '    help=\'Draft with an MTP head: {"method": "mtp", '
                '"num_speculative_tokens": 2}\',\n'
                ")",
                before="return parser",
                within="EngineArgs.add_cli_args",
            ),
            *decorate(f"{OURS}.with_speculation", to="EngineArgs.create_engine_config"),
        ]
    }


OVERLAY = Overlay(
    summary="Draft tokens with Qwen3.5's MTP head", extends=["qwen3-5-model"], edits=edits
)
