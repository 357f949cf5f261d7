"""Turns a request's body into tokens, as an engine's OpenAI server does. See docs/misses.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ._chat_templates import Json, tokenize_chat
from ._status import ArgumentError, Error, Status

# With any of these, the engine's hashes cover more or less than the tokens that we would find.
_UNKNOWABLE_FIELDS = (
    *("prompt_embeds", "input_embeds", "image_data", "audio_data", "video_data"),
    *("multi_modal_data", "truncate_prompt_tokens"),
)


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
    body = body_of(request)
    for field in _UNKNOWABLE_FIELDS:
        if body.get(field):
            raise Error(f"cannot compute the chain of a request with {field}", Status.UNSUPPORTED)
    if body.get("lora_path"):
        raise ArgumentError('take "lora_path" out of the body, and give the adapter as NAME=PATH')
    if "messages" in body and not (engine == "sglang" and body.get("input_ids")):
        tokens = tokenize_chat(body, tokenizer, engine, chat_template)
    else:
        tokens = _complete(body, tokenizer)
    return Prompt(tokens, _text(body, "cache_salt") or None, _text(body, "extra_key"))


def body_of(request: Any) -> Json:
    if isinstance(request, str):
        return {"prompt": request}
    if isinstance(request, Sequence):
        return {"messages": request}
    if not isinstance(request, Mapping):
        raise ArgumentError("expected a request's body, or a list of messages")
    if isinstance(request.get("body"), Mapping):  # a line of a batch file
        return body_of(request["body"])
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
