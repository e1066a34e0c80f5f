from patcher.api import AddImport, Edits, Insert, Installation, Needless, Overlay, abilities, layout

# Each flag's `dest` is how the chat layer tells it from a vendor's flag of the same name.
FLAGS = {
    "--default-chat-template-kwargs": """\
parser.add_argument(
    "--default-chat-template-kwargs",
    dest="overlay_template_kwargs",
    type=json.loads,
    help="A JSON object of values for the chat template. A request's own win.",
)""",
    "--generation-config": """\
parser.add_argument(
    "--generation-config",
    dest="overlay_generation_config",
    help="Where sampling defaults come from: auto (the model), vllm (none) or a folder.",
)""",
    "--override-generation-config": """\
parser.add_argument(
    "--override-generation-config",
    dest="overlay_generation_override",
    type=json.loads,
    help="A JSON object of sampling defaults, over those of --generation-config.",
)""",
}


def edits(vllm: Installation) -> Edits:
    file = layout.SERVER_FLAGS.find(vllm) or layout.SERVER_FLAGS.usual[0]
    lacking = [
        Insert(code, before="return parser", within="make_arg_parser")
        for flag, code in FLAGS.items()
        if vllm.holds(file, code) or not abilities.has_flag(vllm, flag)
    ]
    if not lacking:
        raise Needless("the tree has these flags of its own")
    return {file: [AddImport("import json"), *lacking]}


OVERLAY = Overlay(
    summary="Add the flags for default sampling and template values",
    builds_on=["chat-api"],
    edits=edits,
)
