"""Values for each field of each route: ordinary ones, those at an edge, and those past it."""

from tests.overlays.conversations import TOOLS, after_a_call, system, user

NAN, HUGE, END = float("nan"), 10**30, 258
SCHEMA = {"type": "object", "properties": {"a": {"enum": [1, "é"]}}, "required": ["a"]}
STRICT = {"type": "function", "function": {"name": "clock", "parameters": SCHEMA, "strict": True}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
ASSISTANT = {"role": "assistant", "content": "The sky is"}
LONG = "[prose]" + " More." * 100  # Two chunks.

# Any field may get one of these in the place of its own.
WRONG = [None, True, -1, 0, 0.5, HUGE, NAN, "", "x", "\ud83d", [], [None], [[]], {}, {"a": None}]

# The first list of a field is what a client might well send, and the second is not.
COMMON = {
    "model": (["llm"], ["other"]),
    "best_of": ([1, 2, 3], [5]),
    "n": ([1, 2, 3], [5]),
    "max_tokens": ([1, 2, 7, 20], [8193]),
    "min_tokens": ([0, 1, 2], [99]),
    "temperature": ([0, 1e-9, 0.7, 2, 1e4], [1e39]),
    "top_p": ([1e-9, 0.5, 1], [1.1]),
    "top_k": ([-1, 1, 5, 10**6], [2**63]),
    "min_p": ([0, 0.5, 1], [2]),
    "frequency_penalty": ([-2, 0.5, 2], [3]),
    "presence_penalty": ([-2, 0.5, 2], [3]),
    "repetition_penalty": ([1e-4, 1.1, 2], [3]),
    "length_penalty": ([-10, 0, 2], [1e308]),
    "logit_bias": ([{"65": 100}, {"65": -100, "66": 1}], [{"x": 1}, {"9999": 1}, {"1": NAN}]),
    "seed": ([-1, 0, 7, 2**63 - 1, -(2**63)], [2**64]),
    "stop": (["e", ["\n", "</think>"], ["好"]], [[""]]),
    "stop_token_ids": ([[101], [END], [9999]], [[-1], [HUGE]]),
    "stream": ([True, True, False], []),
    "stream_options": (
        [{"include_usage": True}, {"continuous_usage_stats": True}, {"include_usage": None}],
        [{"include_obfuscation": "x"}],
    ),
    "prompt_logprobs": ([0, 1, 20], [21]),
    "truncate_prompt_tokens": ([1, 9, 10**6], []),
    "response_format": (
        [
            {"type": "text"},
            {"type": "json_object"},
            {"type": "json_schema", "json_schema": {"name": "x", "schema": SCHEMA}},
            {"type": "json_schema", "json_schema": {"name": "x"}},
        ],
        [{"type": "json_schema"}, {"type": "json_schema", "json_schema": {"schema": {"$ref": 1}}}],
    ),
    "priority": ([0], [1]),
    "user": (["someone"], []),
    "use_beam_search": ([True, False], []),
    "of_next_month": ([1, {"a": []}], []),
    **dict.fromkeys(
        (
            *("echo", "ignore_eos", "include_stop_str_in_output", "add_special_tokens"),
            *("skip_special_tokens", "spaces_between_special_tokens"),
        ),
        ([True, True, False], []),
    ),
}
# outlines compiles for many seconds at its first use.
GUIDED = {
    "guided_json": ([SCHEMA], [{"type": "colour"}, "{"]),
    "guided_regex": (["[ab]{2}"], ["("]),
    "guided_choice": ([["a", "bc"]], [[""]]),
    "guided_grammar": (['start: "a" | "b"'], ["start: ("]),
    "guided_decoding_backend": (["outlines"], ["lm-format-enforcer"]),
    "guided_whitespace_pattern": ([" ?"], ["("]),
}


def _allowing(mode, tools):
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


CHAT = {
    **COMMON,
    "mm_processor_kwargs": ([{}, {"max_pixels": 4096}], [{"max_pixels": -1}, {"size": 1}]),
    "messages": (
        [
            *([user(text)] for text in ("?", "", LONG, "[two calls]", "[gives up]", "\ud83d")),
            [user("[sky]"), ASSISTANT],
            [system("A", "developer"), user([{"type": "text", "text": "?"}]), system("B")],
            after_a_call(reasoning="Hm."),
            after_a_call('"{"')[1:],
        ],
        [
            *([user([part])] for part in (IMAGE, {"type": "refusal"}, {"type": []}, "text")),
            [user("?"), {"role": "assistant", "tool_calls": [{"function": {"name": ""}}]}],
            [{**user("?"), "tool_calls": [], "name": 1, "tool_call_id": {}}],
            [system("A")],
            [user("x" * 9000)],
        ],
    ),
    "max_completion_tokens": ([1, 9], [8193]),
    "logprobs": ([True, True, False], []),
    "top_logprobs": ([0, 2, 20], [21]),
    "tools": ([TOOLS, [STRICT], [{"function": {"name": "clock"}}]], [[{"type": "custom"}]]),
    "tool_choice": (
        [
            *("none", "auto", "required", {"type": "function", "function": {"name": "clock"}}),
            *(_allowing(mode, TOOLS[1:]) for mode in ("auto", "required")),
        ],
        [{"function": None}, _allowing("any", [1]), _allowing("auto", []), {"type": "custom"}],
    ),
    "documents": ([[{"title": "a", "text": "b"}]], []),
    "chat_template": (["{{ messages[-1].content }}<think>", "plain"], ["{%", "{{ '' }}"]),
    "chat_template_kwargs": (
        [{"enable_thinking": False}, {"enable_thinking": "yes"}],
        [{"tokenize": True}, {"tools": 1}, {"return_dict": True}, {"tokenizer": 1}],
    ),
    "thinking": ([False, "enabled", {"type": "enabled", "budget_tokens": 2}], [{"type": 1}]),
    "thinking_budget": ([-1, 0, 3], [-2]),
    "thinking_token_budget": ([0, 3], [-2]),
    "reasoning_effort": (["none", "high"], []),
    "modalities": ([["text"]], [["audio"]]),
    **dict.fromkeys(
        (
            *("parallel_tool_calls", "add_generation_prompt", "continue_final_message"),
            *("enable_thinking", "include_reasoning"),
        ),
        ([True, False], []),
    ),
}
_PROMPTS = (
    ["?", "[sky]", LONG, "\ud83d", ["a", "[prose]"], [65, 66], [[65], [END, 66]]],
    ["x" * 9000, [9999], [-1], [HUGE], ["a", ""], [[65], []], ["a", 1]],
)
COMPLETION = {
    **COMMON,
    "prompt": _PROMPTS,
    "max_tokens": ([0, 1, 2, 7, 20], [8193]),
    "logprobs": ([0, 2, 20], [21]),
    "allowed_token_ids": ([[65], [65, 66], [END]], [[9999]]),
    "suffix": ([None], ["x"]),
}
_MODEL = {"model": COMMON["model"]}

# For each route: the fields that it must have, and all that it takes.
ROUTES = {
    "/v1/chat/completions": (("model", "messages", "max_tokens"), CHAT),
    "/v1/completions": (("model", "prompt"), COMPLETION),
    "/tokenize": (("model", "prompt"), {**CHAT, "prompt": _PROMPTS}),
    "/detokenize": (
        ("model", "tokens"),
        {**_MODEL, "tokens": ([[], [65, END], [200]], [[-1], [9999], [HUGE]])},
    ),
    "/v1/embeddings": (
        ("model", "input"),
        {
            **{name: COMMON[name] for name in ("model", "user", "priority")},
            "input": _PROMPTS,
            "truncate_prompt_tokens": COMMON["truncate_prompt_tokens"],
            "encoding_format": (["float", "base64"], []),
            "dimensions": ([8], []),
            "additional_data": ([{}], []),
        },
    ),
}
# What a field is refused without. It usually gets that too, so that more requests reach the engine.
NEEDS = {
    "stream_options": "stream",
    "top_logprobs": "logprobs",
    "tool_choice": "tools",
}
