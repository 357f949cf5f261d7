"""Turns a request's body into tokens, as an engine's OpenAI server does. See docs/misses.md."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ._status import ArgumentError, Error, Status

Json: TypeAlias = dict[str, Any]

# With any of these, the engine's hashes cover more or less than the tokens that we would find.
_UNKNOWABLE_FIELDS = (
    *("prompt_embeds", "input_embeds", "image_data", "audio_data", "video_data"),
    *("multi_modal_data", "truncate_prompt_tokens"),
)
_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_LOOP_OVER_CONTENT = re.compile(r"\bfor\s+\w+\s+in\s+[^%]*\bcontent\b")


class Prompt(NamedTuple):
    """What `Cache.predict_hit()` takes of a request."""

    tokens: list[int]
    salt: str | None
    extra_key: str | None


def tokenize(
    request: Mapping[str, Any] | Sequence[Mapping[str, Any]] | str,
    tokenizer: Any,
    *,
    engine: str | None = None,
    chat_template: str | None = None,
) -> Prompt:
    """`request` is the body of a chat or completion request, a list of messages, or text.

    `tokenizer` is one of transformers. `engine` is "vllm" or "sglang", each of which rewrites
    messages and tools in its own way before the template sees them.
    """
    body = _body_of(request)
    for field in _UNKNOWABLE_FIELDS:
        if body.get(field):
            raise Error(f"cannot compute the chain of a request with {field}", Status.UNSUPPORTED)
    if body.get("lora_path"):
        raise ArgumentError('take "lora_path" out of the body, and give the adapter as NAME=PATH')
    if "messages" in body:
        text = _render(body, tokenizer, engine, body.get("chat_template") or chat_template)
        tokens = tokenizer.encode(text, add_special_tokens=body.get("add_special_tokens", False))
    else:
        tokens = _complete(body, tokenizer)
    return Prompt(tokens, _text(body, "cache_salt") or None, _text(body, "extra_key"))


def _body_of(request: Any) -> Json:
    if isinstance(request, str):
        return {"prompt": request}
    if isinstance(request, Sequence):
        return {"messages": request}
    if not isinstance(request, Mapping):
        raise ArgumentError("expected a request's body, or a list of messages")
    if isinstance(request.get("body"), Mapping):  # a line of a batch file
        return _body_of(request["body"])
    if "system" in request:
        raise ArgumentError('the body has "system", so it is not one of OpenAI\'s chat API')
    extra = request.get("extra_body")  # the arguments of OpenAI's client
    return {**request, **(extra if isinstance(extra, Mapping) else {})}


def _text(body: Json, field: str) -> str | None:
    value = body.get(field)
    if value is not None and not isinstance(value, str):
        raise ArgumentError(f'"{field}" must be text')
    return value


def _complete(body: Json, tokenizer: Any) -> list[int]:
    """The last two fields are those of SGLang's /generate."""
    prompt = body.get("prompt") or body.get("text") or body.get("input_ids")
    if isinstance(prompt, list) and len(prompt) == 1 and not isinstance(prompt[0], int):
        prompt = prompt[0]
    if isinstance(prompt, str):
        adds_special = body.get("add_special_tokens", True)
        return list(tokenizer.encode(prompt, add_special_tokens=adds_special))
    if isinstance(prompt, list) and all(type(one) is int and 0 <= one < 2**32 for one in prompt):
        return prompt
    raise ArgumentError('expected "messages", or one "prompt" as text or as token ids')


def _objects(value: Any, what: str) -> list[Json]:
    if not isinstance(value, (list, tuple)) or not all(isinstance(one, Mapping) for one in value):
        raise ArgumentError(f"{what} must be a list of objects")
    return list(map(dict, value))


def _render(body: Json, tokenizer: Any, engine: str | None, template: str | None) -> str:
    tools = _tools(body, engine)
    template = tokenizer.get_chat_template(template, tools)
    takes_parts = bool(_LOOP_OVER_CONTENT.search(template))
    messages = [
        _message(message, engine, takes_parts=takes_parts)
        for message in _objects(body["messages"], "the messages")
    ]
    has_developer = any(message["role"] == "developer" for message in messages)
    if engine == "vllm" and has_developer and not re.search("[\"']developer[\"']", template):
        messages = _with_one_system_message(messages)
    settings = {"add_generation_prompt": not body.get("continue_final_message")}
    for field in (
        "add_generation_prompt",
        "continue_final_message",
        "documents",
        "reasoning_effort",
    ):
        if body.get(field) is not None:
            settings[field] = body[field]
    settings = (body.get("chat_template_kwargs") or {}) | settings
    return str(
        tokenizer.apply_chat_template(
            messages, tools=tools, chat_template=template, tokenize=False, **settings
        )
    )


def _tools(body: Json, engine: str | None) -> list[Json] | None:
    tools, choice = _objects(body.get("tools") or [], "the tools"), body.get("tool_choice")
    if engine not in ("vllm", "sglang"):
        return tools or None
    functions = _objects([tool.get("function") for tool in tools], "the tools' functions")
    if engine == "vllm":  # it fills in what is absent, in an order of its own
        functions = [
            {field: one.get(field) for field in ("name", "description", "parameters")}
            | {field: one[field] for field in ("strict",) if one.get(field) is not None}
            for one in functions
        ]
    elif choice == "none":
        return None
    elif isinstance(choice, Mapping):
        functions = [one for one in functions if one["name"] == choice["function"]["name"]]
    return [{"type": "function", "function": one} for one in functions] or None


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


def _message(message: Json, engine: str | None, *, takes_parts: bool) -> Json:
    if not isinstance(message.get("role"), str):
        raise ArgumentError('each message needs a "role"')
    content = message.get("content")
    texts = _texts(content)
    wants_parts = message["role"] != "tool" if engine == "vllm" else isinstance(content, list)
    if takes_parts and wants_parts:
        message["content"] = [{"type": "text", "text": text} for text in texts]
    else:
        message["content"] = (" " if engine == "sglang" else "\n").join(texts)
    if calls := _objects(message.pop("tool_calls", None) or [], "the tool calls"):
        message["tool_calls"] = list(map(_with_parsed_arguments, calls))
    reasoning = message.get("reasoning") or message.get("reasoning_content")
    if engine == "vllm" and reasoning:
        message["reasoning"] = message["reasoning_content"] = reasoning
    return message


def _with_parsed_arguments(call: Json) -> Json:
    """The API has them as text, and templates expect an object."""
    (function,) = _objects([call.get("function")], "the tool calls' functions")
    given = function.get("arguments")
    try:
        parsed = json.loads(given) if isinstance(given, str) else given
    except json.JSONDecodeError:
        parsed = None
    return call | {"function": function | {"arguments": parsed if isinstance(parsed, dict) else {}}}


def _with_one_system_message(messages: list[Json]) -> list[Json]:
    """For a template that does not know the role developer."""
    roles = ("system", "developer")
    instructions = [message for message in messages if message["role"] in roles]
    if instructions == messages[:1]:
        return [messages[0] | {"role": "system"}, *messages[1:]]
    texts = ("\n".join(_texts(message["content"])) for message in instructions)
    rest = [message for message in messages if message["role"] not in roles]
    return [{"role": "system", "content": "\n\n".join(filter(None, texts))}, *rest]
