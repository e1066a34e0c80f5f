"""The fake server's engine. It knows the suites' answers, and a word is a token."""

import json
import random
import re

from patcher.smoke.capabilities import script_for
from patcher.smoke.loading import load_suite

SCRIPT = script_for(load_suite("patched").checks)
WORDS = re.findall(
    r" \w+", " amber birch cloud delta ember field grove heron inlet jetty knoll lake"
)


def validate(body, window):
    messages = body.get("messages", [{"role": "user"}])
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema", {})
    rules = {
        "model": body["model"] == "llm",
        "role": all("role" in message for message in messages),
        "question": any(message.get("role") == "user" for message in messages),
        "image": "base64,AAAA" not in json.dumps(messages),
        "top_p": body.get("top_p", 1) <= 1,
        "temperature": body.get("temperature", 1) >= 0,
        "max_tokens": 1 <= body.get("max_tokens", 1) <= window,
        "n": body.get("n", 1) <= 8,
        "schema": schema.get("type", "object") == "object",
        "token": not isinstance(body.get("prompt"), list),
    }
    for name, holds in rules.items():
        if not holds:
            raise ValueError(f"Bad {name}.")


def generate(body, cache):
    prompt = body.get("prompt") or render(body)
    choices = [choose(body, prompt) for _ in range(body.get("n", 1))]
    read, written = len(prompt.split()), sum(len(choice["tokens"]) for choice in choices)
    usage = {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": read if prompt in cache else 0},
        "completion_tokens_details": {"reasoning_tokens": len(choices[0]["reasoning"].split())},
    }
    cache.add(prompt)
    return choices, usage


def render(body):
    lines = [json.dumps(tool) for tool in body.get("tools", [])]
    for message in body["messages"]:
        lines.append(str(message["content"]))
        for call in message.get("tool_calls", []):
            arguments = json.loads(call["function"]["arguments"]).items()
            lines += [f"<parameter={key}>\n{value}\n</parameter>" for key, value in arguments]
    return "\n".join(lines)


def thinks(body):
    switches = (
        body.get("chat_template_kwargs", {}).get("enable_thinking") is False,
        body.get("enable_thinking") is False,
        body.get("reasoning_effort") == "none",
        body.get("thinking") in (False, {"type": "disabled"}),
    )
    return "messages" in body and not any(switches)


def choose(body, prompt):
    made_up = "".join(random.Random(f"{prompt}{body.get('seed')}").choices(WORDS, k=40))
    text = next((reply.say for reply in SCRIPT if reply.when in prompt), made_up)
    for stop in body.get("stop", []):
        text = text.partition(stop)[0]
    tokens = re.findall(r"\s*\S+", text)
    limit = body.get("max_completion_tokens", body.get("max_tokens"))
    finish, tokens = "length" if len(tokens) > limit else "stop", tokens[:limit]
    reasoning, content = "", "".join(tokens)
    if budget := body.get("thinking_token_budget"):
        reasoning, content = "".join(tokens[:budget]), "".join(tokens[budget:])
    elif thinks(body):
        reasoning, _, content = content.partition("\n</think>\n\n")
    content, calls = constrain(body, content)
    finish = "tool_calls" if calls else finish
    return {
        "content": content,
        "reasoning": reasoning,
        "calls": calls,
        "finish": finish,
        "tokens": tokens,
    }


def constrain(body, content):
    if form := body.get("response_format"):
        members = form.get("json_schema", {}).get("schema", {}).get("properties", {})
        return json.dumps({name: member["enum"][0] for name, member in members.items()}), []
    choice = body.get("tool_choice", "auto") if "tools" in body else "none"
    if choice not in ("auto", "none"):
        return "", [("set_lamp", '{"state": "on"}')]
    if choice == "auto" and (name := re.search(r"<function=(\w+)>", content)):
        typed = {"days": int, "active": bool}
        pairs = re.findall(r"<parameter=(\w+)>\n(.*)", content)
        return "", [(name[1], json.dumps({k: typed.get(k, str)(v) for k, v in pairs}))]
    return content, []
