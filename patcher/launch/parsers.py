"""The tool and reasoning parsers, and the chat template whose output they must read."""

import re
from typing import NamedTuple

from patcher.launch.context import LaunchContext
from patcher.launch.findings import Fault, Irrelevant, LaunchCheck, Risk, listed, quoted
from patcher.launch.model import read_bytes, read_json
from patcher.syntax.names import strings
from patcher.syntax.patterns import Pattern
from patcher.syntax.source import BadSource, parse
from patcher.tree import abilities, layout
from patcher.tree.modules import Unknowable

_PARSER, _AUTO, _PLUGIN = "--tool-call-parser", "--enable-auto-tool-choice", "--tool-parser-plugin"
_TEMPLATE, _REASONING, _SWITCH = "--chat-template", "--reasoning-parser", "--enable-reasoning"

_XML, _JSON = "XML tool calls (<function=NAME>)", "JSON inside <tool_call>"
_READS = {"qwen3_coder": _XML, "qwen3_xml": _XML, "hermes": _JSON}
_OTHER_FORMATS = ("mistral", "llama3_json", "internlm")


class _Template(NamedTuple):
    file: str
    text: str


def check_parsers(context: LaunchContext) -> LaunchCheck:
    check = LaunchCheck("launch-parsers", "parser and template settings hold")
    rules = {
        _PARSER: _registered,
        _AUTO: _paired,
        _REASONING: _reasons,
        _TEMPLATE: _template_exists,
    }
    check.run(context.source, rules, context)
    return check


def check_template(context: LaunchContext) -> LaunchCheck:
    check = LaunchCheck("model-template", "parsers fit the chat template")
    template = None
    with check.rule(context.source, "the chat template"):
        template = _template(context)
        raise Irrelevant  # Only the parsers are counted.
    if template:
        rules = {_PARSER: _fits_tool_parser, _REASONING: _fits_reasoning}
        check.run(template.file, rules, context, template)
    return check


def _registered(context: LaunchContext) -> None:
    name = context.options[_PARSER]
    plugin = context.options[_PLUGIN] if _PLUGIN in context.options.given else None
    if not name and not plugin:
        raise Irrelevant
    added = _plugin_parsers(context, plugin) if plugin else []
    names = sorted({*abilities.tool_parsers(context.vllm), *added})
    if not name or name in names:
        return
    if context.options[_PLUGIN] and not added:
        raise Unknowable("the plugin's source doesn't show which names it registers")
    context.unless_plugins_add("more parsers")
    hint = "`patcher apply` adds it." if _READS.get(name) == _XML else "Choose one of those."
    expected = f"a registered parser ({listed(names) or 'there are none'})"
    raise Fault(context.source, _PARSER, expected, quoted(name), hint)


def _plugin_parsers(context: LaunchContext, path: str) -> list[str]:
    try:
        syntax = parse(context.places.read(_PLUGIN, path).encode(), path)
    except BadSource as error:
        found = error.message.partition("\n")[0]
        raise Fault(context.source, _PLUGIN, "Python", found, "Correct the plugin.") from None
    registrations = Pattern("(...).register_module(...)").find(syntax)
    return [name for found in registrations for name in strings(found.node)]


def _paired(context: LaunchContext) -> None:
    auto, parser = context.options[_AUTO], context.options[_PARSER]
    if auto and not parser:
        found = "none, so the server won't start"
        raise Fault(context.source, _AUTO, f"a {_PARSER}", found, f"Add {_PARSER} qwen3_coder.")
    if parser and not auto:
        found = "none, so the parser is never used and tool_choice auto is refused"
        raise Risk(context.source, _PARSER, f"{_AUTO} with it", found, f"Add {_AUTO}.")
    if not auto:
        raise Irrelevant


def _reasons(context: LaunchContext) -> None:
    """Before 0.7, the flag is ours or a vendor's, and its own choices say what it takes."""
    if not layout.REASONING_PARSERS.find(context.vllm) or not (name := context.options[_REASONING]):
        raise Irrelevant
    if name not in (names := abilities.reasoning_parsers(context.vllm)):
        if f"{_REASONING}-plugin" in context.options.given:
            raise Unknowable("the reasoning parser's plugin is not read")
        context.unless_plugins_add("more parsers")
        hint = "`patcher apply` adds it." if name == "qwen3" else "Choose one of those."
        expected = f"a registered parser ({listed(names)})"
        raise Fault(context.source, _REASONING, expected, quoted(name), hint)
    flags = layout.SERVER_FLAGS.find(context.vllm) or ""
    has_switch = context.vllm.holds(flags, "args.enable_reasoning", "validate_parsed_serve_args")
    is_ours = name == "qwen3" and re.search(
        b"needing_no_switch|taking_qwen3", context.vllm.read(flags)
    )
    if has_switch and not is_ours and _SWITCH not in context.options.given:
        found = "none, so the parser is never used"
        raise Risk(context.source, _REASONING, f"{_SWITCH} with it", found, f"Add {_SWITCH}.")


def _template_exists(context: LaunchContext) -> None:
    if _given_template(context) is None:
        raise Irrelevant


def _given_template(context: LaunchContext) -> _Template | None:
    value = context.options[_TEMPLATE]
    if value is None:
        return None
    if any(character in value for character in "{}\n"):  # How vLLM tells a template from a path.
        return _Template(context.source, value)
    if "/" not in value and context.vllm.has(f"transformers_utils/chat_templates/{value}"):
        raise Unknowable("the name may be that of one of vLLM's own templates")
    return _Template(value, context.places.read(_TEMPLATE, value))


def _template(context: LaunchContext) -> _Template:
    """The one that the server would use, without its comments."""
    try:
        template = _given_template(context) or _models_template(context)
    except Fault as fault:
        if fault.finding.flag == _TEMPLATE and fault.finding.file == context.source:
            raise Unknowable(f"the file of {_TEMPLATE} is missing") from None
        raise
    return template._replace(text=re.sub(r"\{#.*?(#\}|\Z)", "", template.text, flags=re.S))


def _models_template(context: LaunchContext) -> _Template:
    folder = context.tokenizer_folder
    separate, config = folder / "chat_template.jinja", folder / "tokenizer_config.json"
    if separate.exists():
        return _Template(str(separate), read_bytes(separate).decode(errors="replace"))
    text = read_json(config).get("chat_template") if config.exists() else None
    if isinstance(text, list):
        named = {str(it.get("name")): it.get("template") for it in text if isinstance(it, dict)}
        text = named.get("tool_use") or named.get("default")
    if not text or not isinstance(text, str):
        raise Fault(
            str(folder),
            _TEMPLATE,
            "a chat template in chat_template.jinja or tokenizer_config.json",
            "none, so every chat request is refused",
            f"Download the model's chat_template.jinja, or pass {_TEMPLATE} FILE.",
        )
    return _Template(str(config), text)


def _fits_tool_parser(context: LaunchContext, template: _Template) -> None:
    parser = context.options[_PARSER]
    if not parser:
        raise Irrelevant
    is_xml = "<function=" in template.text and "<parameter=" in template.text
    writes = _XML if is_xml else _JSON if "<tool_call>" in template.text else None
    if parser not in _READS and not (writes and parser in _OTHER_FORMATS):
        raise Unknowable(f"the format that {parser} reads is not known here")
    if _READS.get(parser) != writes:
        better = next((name for name, reads in _READS.items() if reads == writes), None)
        raise Fault(
            template.file,
            f"{_PARSER} {parser}",
            f"a template that asks for {_READS.get(parser, 'the format of that parser')}",
            writes or "no tool calls of that kind",
            f"Use {_PARSER} {better}." if better else f"Pass a {_TEMPLATE} that offers tools.",
        )


def _fits_reasoning(context: LaunchContext, template: _Template) -> None:
    parser = context.options[_REASONING]
    thinks = "<think>" in template.text or "</think>" in template.text
    if parser and not thinks:
        hint = f"Leave out {_REASONING}, or use the template of a model that thinks."
        raise Fault(template.file, _REASONING, "a template with <think> tags", "none", hint)
    if thinks and not parser:
        found = "none, so any thinking is returned as part of the answer"
        expected = "a parser for the template's <think> tags"
        raise Risk(template.file, _REASONING, expected, found, f"Add {_REASONING} qwen3.")
    if not parser:
        raise Irrelevant
