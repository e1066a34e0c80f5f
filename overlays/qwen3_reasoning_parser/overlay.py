from patcher.api import Edits, Insert, Installation, Needless, Overlay, abilities

# The flag has a `dest` of its own, by which the chat layer tells it from a vendor's.
FLAG = """\
parser.add_argument(
    "--reasoning-parser",
    dest="overlay_reasoning_parser",
    choices=["qwen3"],
    help="Return the model's thinking apart from its answer.",
)"""


def edits(vllm: Installation) -> Edits:
    flag = Insert(FLAG, before="return parser", within="make_arg_parser")
    is_ours = flag.proof.find(vllm.syntax(abilities.SERVER_FLAGS))
    if abilities.has_flag(vllm, "--reasoning-parser") and not is_ours:
        raise Needless("the tree has a --reasoning-parser of its own")
    return {abilities.SERVER_FLAGS: [flag]}


OVERLAY = Overlay(summary="Add --reasoning-parser qwen3", requires=["chat-api"], edits=edits)
