from patcher.api import Edits, Insert, Installation, Overlay, Skipped, abilities, decorate, layout

OURS = "vllm._overlays.qwen3_5_images"
FLAGS = {
    "--allowed-media-domains": 'nargs="+", help="The only hosts to fetch images from."',
    "--mm-processor-cache-gb": 'type=float, default=2, help="GiB of decoded images to keep."',
}


def edits(vllm: Installation) -> Edits:
    if not abilities.takes_our_model(vllm):
        raise Skipped("it reads images for our model, which is built on the engine of vLLM 0.6.3")
    file = layout.SERVER_FLAGS.find(vllm) or layout.SERVER_FLAGS.usual[0]
    lacking = [
        Insert(
            f'parser.add_argument("{flag}", {options})',
            before="return parser",
            within="make_arg_parser",
        )
        for flag, options in FLAGS.items()
        if not abilities.has_flag(vllm, flag)
    ]
    hook = decorate(f"{OURS}.taking_images", to="init_app_state")
    return {"entrypoints/openai/api_server.py": hook, **({file: lacking} if lacking else {})}


OVERLAY = Overlay(
    summary="Take images in chats with our Qwen3.5 model",
    extends=["qwen3-5-model", "chat-api"],
    edits=edits,
)
