"""What the sandbox's kit does to files that are there already.

Each pair is a text and what takes its place, where `{}` is that text. An empty text stands for
the file's end.
"""

Changes = dict[str, list[tuple[str, str]]]

_FIELDS = """\
{}
    thinking: Union[bool, str, None] = None
    signature: Optional[str] = None  # Added to a whole answer.

    @model_validator(mode="before")
    @classmethod
    def read_thinking(cls, data):
        if data.get("thinking") not in (None, True, False, "on", "off"):
            raise ValueError("`thinking` is true, false, on or off.")
        if data.get("thinking") is None:
            return data
        values = dict(enable_thinking=data["thinking"] in (True, "on"))
        return dict(data, chat_template_kwargs=values)
"""
_FLAGS = """\
    parser.add_argument("--reasoning-parser", choices=["qwen3", "plain"])
    parser.add_argument("--motto", default="made by a kit")
{}"""
_ROUTE = """\
@router.post("/v1/ask")
async def ask(question: str, raw_request: Request):
    messages = [dict(role="user", content=question)]
    model = raw_request.app.state.first_model
    request = kit_protocol.ChatCompletionRequest(model=model, messages=messages, max_tokens=64)
    answer = await chat(raw_request).create_chat_completion(request, raw_request=raw_request)
    text, tokens = answer.choices[0].message.content, answer.usage.completion_tokens
    motto = raw_request.app.state.motto
    return dict(text=text, tokens=tokens, motto=motto, chats=KitChat.served)


def describe(request: ChatCompletionRequest) -> str:
    return f"{len(request.messages)} messages"


{}"""
_OWN_ERROR = """\
        if exc.errors()[0]["loc"][0] == "query":
            return JSONResponse(dict(usage="/v1/ask?question=TEXT"), status_code=422)
{}"""
_START_UP_CHECK = """\
    if args.reasoning_parser not in (None, *ReasoningParserManager.names()):
        raise KeyError(f"no reasoning parser {args.reasoning_parser}")
    if not args.motto:
        raise ValueError("--motto is empty")
{}"""
_SPLIT = """\
        for choice in choices:
            if self.splitter and choice.message.content:
                thought, choice.message.content = self.splitter().split(choice.message.content)
                choice.message.reasoning_content = thought
            if request.signature:
                choice.message.content = (choice.message.content or "") + request.signature
{}"""
_REGISTERED = """\
_VLLM_MODELS = {
    "Qwen3_5MoeForCausalLM": ("qwen3_5", "Qwen3_5MoeForCausalLM"),
    "Qwen3_6MoeForCausalLM": ("qwen3_5", "Qwen3_5MoeForCausalLM"),"""
# The hit is looked up a second time, and so the first look-up's variable no longer decides.
_CACHED_TOKENS = """\
            if is_prompt and self.cache_config.enable_prefix_caching:
                common_computed_block_nums = self.block_manager.get_common_computed_block_ids(seqs)
                if seq_group.metrics.num_cached_tokens is None:
                    size = self.cache_config.block_size
                    seq_group.metrics.num_cached_tokens = size * len(common_computed_block_nums)
{}"""

VLLM: Changes = {
    "__init__.py": [("", "from vllm.kit_start import check_kernels\n\ncheck_kernels()\n")],
    "model_executor/models/registry.py": [("_VLLM_MODELS = {", _REGISTERED)],
    "sequence.py": [
        (
            "    model_execute_time: Optional[float] = None\n\n\nclass SequenceDataDelta",
            "    num_cached_tokens: Optional[int] = None\n{}",
        )
    ],
    "core/scheduler.py": [
        ("            # It assumes the scheduled_seq_groups is ordered by", _CACHED_TOKENS),
        ("do_sample = True", "do_sample = bool(token_chunk_size)"),
    ],
    "entrypoints/openai/cli_args.py": [("    parser = AsyncEngineArgs.add_cli_args(", _FLAGS)],
    "entrypoints/openai/protocol.py": [
        ("    parallel_tool_calls: Optional[bool] = False", _FIELDS),
        (
            "    def check_tool_usage(cls, data):",
            '{}\n        if data.get("tool_choice") == "any":\n            del data["tool_choice"]',
        ),
        ("class UsageInfo(OpenAIBaseModel):", "{}\n    reasoning_tokens: Optional[int] = None"),
        ("class ChatMessage(OpenAIBaseModel):", "{}\n    reasoning_content: Optional[str] = None"),
    ],
    "entrypoints/openai/api_server.py": [
        (
            "from vllm.logger import init_logger",
            "from vllm.entrypoints.openai import protocol as kit_protocol\n"
            "from vllm.entrypoints.openai.kit_chat import KitChat\n"
            "from vllm.reasoning import ReasoningParserManager\n{}",
        ),
        ('@router.post("/v1/chat/completions")', _ROUTE),
        ("= OpenAIServingChat(", "= KitChat("),
        ("        err = chat.create_error_response(message=str(exc))", _OWN_ERROR),
        ("tool_parser=args.tool_call_parser", "{}, reasoning_parser=args.reasoning_parser"),
        (
            "    state.log_stats =",
            "    state.motto, state.first_model = args.motto, served_model_names[0]\n{}",
        ),
        ("    valide_tool_parses =", _START_UP_CHECK),
    ],
    "entrypoints/openai/serving_chat.py": [
        ("from vllm.logger import init_logger", "from vllm import reasoning\n{}"),
        ("tool_parser: Optional[str] = None", "{}, reasoning_parser: Optional[str] = None"),
        (
            "        self.response_role =",
            "        self.splitter = reasoning.ReasoningParserManager.find(reasoning_parser)\n{}",
        ),
        (
            "                request_metadata)",
            "                request_metadata, raw_request=raw_request)",
        ),
        (
            "        request_metadata: RequestResponseMetadata,",
            "{}\n        raw_request: Optional[Request] = None,",
        ),
        ("                if first_iteration:", '                yield ": ping\\n\\n"\n{}'),
        ("        assert final_res.prompt_token_ids is not None", _SPLIT),
    ],
    "entrypoints/openai/tool_parsers/__init__.py": [("", "from . import kit_tool_parser\n")],
}
TRANSFORMERS: Changes = {
    "models/auto/configuration_auto.py": [
        (
            '("qwen3", "Qwen3Config"),',
            '{} ("qwen3_5", "Qwen3_5Config"), ("qwen3_5_moe", "Qwen3_5MoeConfig"),',
        ),
        ('("qwen3", "Qwen3"),', '{} ("qwen3_5", "Qwen3.5"), ("qwen3_5_moe", "Qwen3.5-MoE"),'),
    ]
}
