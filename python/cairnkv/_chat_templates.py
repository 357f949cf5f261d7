"""Applies a chat template to a request's body. vLLM and SGLang each rewrite the messages and tools
in a way of their own before the template sees them, and the engines' suites compare us with both.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from ._status import ArgumentError, Error, Status

Json: TypeAlias = dict[str, Any]

_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
# A template with such a loop gets a message's content as a list of parts.
_LOOP_OVER_CONTENT = re.compile(
    r"""\bfor\s+\w+\s+in\s+(\w+\.content\b|\w+\[["']content["']\]|content\b)(?!\s*\.)"""
)
_MEDIA_WORDS = re.compile("image|audio|video|vision")  # SGLang gives parts for these too
_BILLING_HEADER = "x-anthropic-billing-header"  # a line that vLLM drops from a system message


def tokenize_chat(
    body: Json, tokenizer: Any, engine: str | None, template: str | None
) -> list[int]:
    messages = _objects(body["messages"], "the messages")
    if not messages or not all(isinstance(message.get("role"), str) for message in messages):
        raise ArgumentError('there must be a message, and each needs a "role"')
    tools = _objects(body.get("tools") or [], "the tools")
    as_engine = {"vllm": _as_vllm, "sglang": _as_sglang}.get(engine or "", _as_transformers)
    return as_engine(body, messages, tools, tokenizer, template)


def _as_transformers(
    body: Json, messages: list[Json], tools: list[Json], tokenizer: Any, chosen: str | None
) -> list[int]:
    template = tokenizer.get_chat_template(body.get("chat_template") or chosen, tools or None)
    takes_parts = bool(_LOOP_OVER_CONTENT.search(template))
    for message in messages:
        content = message.get("content")
        wants_parts = takes_parts and isinstance(content, list)
        _set_content(message, _texts(content), None if wants_parts else "\n")
    adds_special = body.get("add_special_tokens", False)
    return _encode(tokenizer, template, messages, tools, _settings(body), adds_special=adds_special)


def _as_vllm(
    body: Json, messages: list[Json], tools: list[Json], tokenizer: Any, chosen: str | None
) -> list[int]:
    template = tokenizer.get_chat_template(body.get("chat_template") or chosen, tools or None)
    takes_parts = bool(_LOOP_OVER_CONTENT.search(template))
    messages = [_vllm_message(message, takes_parts=takes_parts) for message in messages]
    has_developer = any(message["role"] == "developer" for message in messages)
    if has_developer and not re.search("[\"']developer[\"']", template):
        messages = _with_one_system_message(messages)
    order = "name", "description", "parameters", "strict", "defer_loading"
    tools = [_normal_tool(tool) for tool in tools]
    for tool in tools:
        tool["function"] = {key: tool["function"][key] for key in order if key in tool["function"]}
    settings = _thinking(body, "enable_thinking") | _settings(body)
    adds_special = body.get("add_special_tokens", False)
    return _encode(tokenizer, template, messages, tools, settings, adds_special=adds_special)


def _as_sglang(
    body: Json, messages: list[Json], tools: list[Json], tokenizer: Any, chosen: str | None
) -> list[int]:
    for field in ("reasoning", "thinking"):
        if body.get(field):
            raise Error(f'cannot tell what SGLang makes of "{field}"', Status.UNSUPPORTED)
    tools, choice = [_normal_tool(tool) for tool in tools], body.get("tool_choice")
    if choice == "none":
        tools = []
    elif isinstance(choice, Mapping):
        tools = [one for one in tools if one["function"]["name"] == choice["function"]["name"]]
    template = tokenizer.get_chat_template(chosen, tools or None)
    takes_parts = any(one.search(template) for one in (_LOOP_OVER_CONTENT, _MEDIA_WORDS))
    messages = [_sglang_message(message, takes_parts=takes_parts) for message in messages]
    last = messages[-1]
    continued: list[int] = []
    if last["role"] == "assistant" and isinstance(last["content"], str):
        if body.get("continue_final_message"):
            text = messages.pop()["content"]
            continued = tokenizer.encode(text) if text else []
            continued = continued[1:] if continued[:1] == [tokenizer.bos_token_id] else continued
        elif "reasoning_content" not in last:
            messages[-1] = {"role": "user", "content": last["content"]}
    settings = _thinking(body, "thinking", "enable_thinking") | _given(body, "reasoning_effort")
    settings |= (body.get("chat_template_kwargs") or {}) | {"add_generation_prompt": True}
    return [*_encode(tokenizer, template, messages, tools, settings), *continued]


def _encode(
    tokenizer: Any,
    template: str,
    messages: list[Json],
    tools: list[Json],
    settings: Json,
    *,
    adds_special: bool = False,
) -> list[int]:
    settings = settings | {"chat_template": template, "tokenize": False}
    text = tokenizer.apply_chat_template(messages, tools=tools or None, **settings)
    return list(tokenizer.encode(text, add_special_tokens=adds_special))


def _objects(value: Any, what: str) -> list[Json]:
    if not isinstance(value, (list, tuple)) or not all(isinstance(one, Mapping) for one in value):
        raise ArgumentError(f"{what} must be a list of objects")
    return list(map(dict, value))


def _given(source: Json, *fields: str) -> Json:
    return {field: source[field] for field in fields if source.get(field) is not None}


def _settings(body: Json) -> Json:
    fields = "add_generation_prompt", "continue_final_message", "documents", "reasoning_effort"
    usual = {"add_generation_prompt": not body.get("continue_final_message")}
    return dict(body.get("chat_template_kwargs") or {}) | usual | _given(body, *fields)


def _thinking(body: Json, *switches: str) -> Json:
    """A reasoning effort also sets the switches of templates that know no efforts."""
    effort = body.get("reasoning_effort")
    return {} if effort is None else dict.fromkeys(switches, effort != "none")


def _normal_tool(tool: Json) -> Json:
    """Both engines drop the fields that they do not know, and fill in these two."""
    (given,) = _objects([tool.get("function")], "the tools' functions")
    filled = {"description": given.get("description"), "parameters": given.get("parameters")}
    deferred = _given(tool, "defer_loading")
    known = filled | deferred | _given(given, "name", "strict", "defer_loading")
    function = {field: known[field] for field in (*given, *known) if field in known}
    return {"type": "function", "function": function} | deferred


def _texts(content: Any) -> list[str]:
    if content is None or isinstance(content, str):
        return [] if content is None else [content]
    texts = []
    for part in content if isinstance(content, list) else [content]:
        kind = part.get("type") if isinstance(part, Mapping) else None
        text = part.get(_TEXT_PARTS[kind]) if kind in _TEXT_PARTS else part
        if not isinstance(text, str):
            raise Error(
                f"cannot compute the chain of a message with a part of the type {kind!r}: "
                "the engine hashes media by what its own processor makes of them",
                Status.UNSUPPORTED,
            )
        texts.append(text)
    return texts


def _set_content(message: Json, texts: list[str], separator: str | None) -> None:
    """Without a separator, the texts stay parts. Also turns tool calls' arguments into objects."""
    parts = [{"type": "text", "text": text} for text in texts]
    message["content"] = parts if separator is None else separator.join(texts)
    if message.get("tool_calls"):
        calls = _objects(message["tool_calls"], "the tool calls")
        message["tool_calls"] = list(map(_with_parsed_arguments, calls))


def _with_parsed_arguments(call: Json) -> Json:
    (function,) = _objects([call.get("function")], "the tool calls' functions")
    given = function.get("arguments")
    try:
        parsed = json.loads(given) if isinstance(given, str) else given
    except json.JSONDecodeError:
        parsed = None
    return call | {"function": function | {"arguments": parsed if isinstance(parsed, dict) else {}}}


def _vllm_message(given: Json, *, takes_parts: bool) -> Json:
    role, content = given["role"], given.get("content")
    message = _given(given, "role", "name", "task")
    if role == "assistant":
        content = content or given.get("refusal") or content
        if given.get("tool_calls"):
            message["tool_calls"] = given["tool_calls"]
        for reasoning in _given(given, "reasoning_content", "reasoning").values():
            message["reasoning"] = message["reasoning_content"] = reasoning
    elif role == "tool":
        message |= _given(given, "tool_call_id")
    texts = []
    for text in _texts(content):
        if role != "system" or not text.startswith(_BILLING_HEADER):
            texts += [text] if text or takes_parts else []
        elif rest := text.partition("\n")[2]:
            texts.append(rest)
    _set_content(message, texts, None if takes_parts and role != "tool" else "\n")
    return message


def _sglang_message(given: Json, *, takes_parts: bool) -> Json:
    role, content = given["role"].lower(), given.get("content")
    message = {"role": role}
    if role != "user":
        if role == "assistant" and isinstance(given.get("reasoning"), str):
            message["reasoning_content"] = given["reasoning"]
        message |= _given(given, "tool_call_id", "name", "phase", "reasoning_content", "tool_calls")
    wants_parts = takes_parts and isinstance(content, list) and role != "tool"
    _set_content(message, _texts(content), None if wants_parts else " ")
    return message


def _with_one_system_message(messages: list[Json]) -> list[Json]:
    """For a template that does not know the role developer."""
    roles = ("system", "developer")
    instructions = [message for message in messages if message["role"] in roles]
    if instructions == messages[:1]:
        return [messages[0] | {"role": "system"}, *messages[1:]]
    texts = ("\n".join(_texts(message["content"])) for message in instructions)
    rest = [message for message in messages if message["role"] not in roles]
    return [{"role": "system", "content": "\n\n".join(filter(None, texts))}, *rest]
