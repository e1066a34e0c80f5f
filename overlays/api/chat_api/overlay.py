import ast

from patcher.api import (
    AddDecorator,
    AddImport,
    Edit,
    Edits,
    Insert,
    Installation,
    Overlay,
    Replace,
    Unfit,
    abilities,
    layout,
)

OURS = "vllm._overlays.chat_api"
SERVER = "entrypoints/openai/api_server.py"
MESSAGES = "entrypoints/chat_utils.py"

REASONING_IN_HISTORY = Insert(
    'if "reasoning_content" in message:\n'
    '    result[0]["reasoning_content"] = message["reasoning_content"]',
    before="return result",
    within="_parse_chat_message_content",
)


def early(module: str, decorator: str, to: str) -> list[Edit]:
    return [
        AddImport(f"from {OURS}.early.{module} import {decorator}"),
        AddDecorator(decorator, to=to),
    ]


def in_place_of(name: str, module: str, ours: str) -> Edit:
    """Under the tree's own name, so that every route and helper there takes it."""
    bound = name if ours == name else f"{ours} as {name}"
    return Insert(f"from {OURS}.early.{module} import {bound}", before="router = ...")


EARLY: dict[str, list[Edit]] = {
    SERVER: [
        AddImport(f"from {OURS}.early.chat import chat_class"),
        AddImport(f"from {OURS}.early.completion import completion_class"),
        in_place_of("ChatCompletionRequest", "request", "ChatRequest"),
        in_place_of("CompletionRequest", "request", "CompletionRequest"),
        in_place_of("TokenizeRequest", "request", "TokenizeRequest"),
        in_place_of("OpenAIServingTokenization", "tokenization", "Tokenization"),
        in_place_of("OpenAIServingEmbedding", "tokenization", "Embedding"),
        Replace("OpenAIServingCompletion", "completion_class(args)", within="init_app_state"),
        *early("app", "completing_app", "build_app"),
    ],
    "entrypoints/openai/protocol.py": early("fields", "taking_unknown_fields", "OpenAIBaseModel"),
    MESSAGES: [
        *early("off_loop", "parsing_off_loop", "parse_chat_messages_futures"),
        *early("off_loop", "rendering_off_loop", "apply_hf_chat_template"),
        *early("prompts", "refusing_media", "parse_chat_messages_futures"),
        *early("prompts", "reading_prompts", "apply_hf_chat_template"),
    ],
    "core/scheduler.py": early("usage", "noting_cache_hits", "Scheduler.schedule"),
    "engine/llm_engine.py": early(
        "reasoning", "watching_reasoning", "LLMEngine._create_sequence_group_with_sampling"
    ),
    "engine/output_processor/stop_checker.py": early(
        "reasoning", "stopping_in_answers", "StopChecker._check_stop_strings"
    ),
    "sequence.py": early("reasoning", "closing_reasoning", "Sequence.append_token_id"),
}
LATER = {
    layout.APP_STATE: ("handler", "reading_flags"),
    layout.CHAT_REQUEST: ("request", "todays_request"),
    layout.CHAT_HANDLER: ("handler", "with_chat_layer"),
}


def edits(vllm: Installation) -> Edits:
    if sign := layout.too_old(vllm):
        raise Unfit(f"this vLLM is too old: {sign}. The first release that fits is 0.6.3")
    if layout.has_v063_server(vllm):
        return {
            **EARLY,
            SERVER: [*EARLY[SERVER], around_their_handler(vllm)],
            MESSAGES: [*EARLY[MESSAGES], *reasoning_in_history(vllm).get(MESSAGES, ())],
        }
    hooks: dict[str, list[Edit]] = {}
    for place, (module, decorator) in LATER.items():
        hooks.setdefault(file_of(place, vllm), []).extend(
            [
                AddImport(f"from {OURS}.later.{module} import {decorator}"),
                AddDecorator(decorator, to=place.definition),
            ]
        )
    require_a_reasoning_switch(vllm)
    return {**hooks, **reasoning_in_history(vllm)}


def around_their_handler(vllm: Installation) -> Edit:
    """The server may make its chat handler from a subclass of the vendor's."""
    start = vllm.definition(SERVER, "init_app_state")
    nodes = list(ast.walk(start)) if start else []
    for node in nodes:
        match node:
            case ast.Assign([ast.Attribute(attr="openai_serving_chat")], ast.Call(ast.Name(name))):
                is_alone = sum(getattr(other, "id", "") == name for other in nodes) == 1
                line = 0 if is_alone else node.lineno
                return Replace(
                    name, f"chat_class(args, {name})", within="init_app_state", line=line
                )
    name = layout.CHAT_HANDLER.definition
    return Replace(name, f"chat_class(args, {name})", within="init_app_state")


def reasoning_in_history(vllm: Installation) -> Edits:
    passes_it_on = vllm.holds(MESSAGES, "'reasoning_content'", REASONING_IN_HISTORY.within)
    return {} if passes_it_on or not vllm.has(MESSAGES) else {MESSAGES: [REASONING_IN_HISTORY]}


def file_of(place: layout.Place, vllm: Installation) -> str:
    file = place.find(vllm)
    if file is None:
        raise Unfit(f"no file under entrypoints/ defines {place.definition}")
    return file


def require_a_reasoning_switch(vllm: Installation) -> None:
    """The layer clears these attributes, and the check of seams can't know that one must exist."""
    handler = file_of(layout.CHAT_HANDLER, vllm)
    switches = [
        f"self.{name}" for name in ("reasoning_parser", "reasoning_parser_cls", "parser_cls")
    ]
    if layout.REASONING_PARSERS.find(vllm) and not any(vllm.holds(handler, s) for s in switches):
        raise Unfit(f"{handler} keeps its reasoning parser in none of {', '.join(switches)}")


def payload(vllm: Installation) -> list[str]:
    """Each form imports what only its own releases have."""
    return ["*.py", "early/*" if layout.has_v063_server(vllm) else "later/*"]


OVERLAY = Overlay(
    summary="Take today's chat requests, and answer through our parser",
    requires=lambda vllm: [
        "qwen3-output",
        *(["steering"] if layout.has_v063_server(vllm) else []),
    ],
    yields_to=abilities.made_for_qwen3_5,
    edits=edits,
    payload=payload,
)
