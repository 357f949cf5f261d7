"""cairn-tokenize: turns a prompt into tokens, for `cairnctl explain`."""

import argparse
import codecs
import contextlib
import json
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import cairnkv
from cairnkv._chat import body_of

_DESCRIPTION = """Writes a prompt's tokens, cache_salt and extra_key to standard output, as JSON.
`cairnctl explain` runs it for --messages and --text. It needs transformers, but no weights."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("cairn-tokenize", description=_DESCRIPTION)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--messages", metavar="FILE", help="a request's body, or its messages")
    source.add_argument("--text", metavar="FILE", help="the prompt's text; - is standard input")
    parser.add_argument("--tokenizer", metavar="MODEL", required=True, help="a folder or a name")
    parser.add_argument("--chat-template", metavar="FILE", help="in place of the tokenizer's")
    parser.add_argument("--engine", help="vllm or sglang, to prepare messages as that does")
    parser.add_argument("--has-lora", action="store_true", help="the caller knows the adapter")
    return parser


def _read(path: str) -> str:
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data:
        raise ValueError("the file is binary or UTF-16; save it as UTF-8 text")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8; save the file as UTF-8") from None


def _read_request(arguments: argparse.Namespace) -> Any:
    text = _read(arguments.messages or arguments.text)
    if not text.strip():
        raise ValueError("the file is empty")
    if arguments.text:
        if "\r" in text:
            _say("the text has carriage returns, as from Windows, which count as part of it")
        return text
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        found = text[error.pos : error.pos + 20]
        raise ValueError(f"the file is not one JSON value: {error}, at {found!r}") from None


def _load_tokenizer(name: str) -> Any:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        transformers = import_module("transformers")
    except ModuleNotFoundError as error:
        cure = f"{sys.executable} -m pip install 'cairnkv[tokenizer]'"
        raise ValueError(f"{error}. Run: {cure}") from None
    return transformers.AutoTokenizer.from_pretrained(
        os.path.expanduser(name), trust_remote_code=False
    )


def _say(text: str) -> None:
    text = "".join(char if char.isprintable() else " " for char in text)
    print(f"cairn-tokenize: {text}", file=sys.stderr)


def _check_adapter(body: dict[str, Any], arguments: argparse.Namespace) -> None:
    """An adapter changes every hash, but no token."""
    adapter, model = body.pop("lora_path", None), str(body.get("model") or "")
    if arguments.has_lora:
        return
    if adapter:
        raise ValueError(f"the request has the LoRA adapter {adapter!r}, so give --lora")
    if model and Path(model).name != Path(arguments.tokenizer).name:
        _say(f"if the request's model {model!r} names a LoRA adapter, the answer needs --lora")


def _check_date(body: dict[str, Any], tokenizer: Any, template: str | None) -> None:
    """Another date has about as many tokens, so their count would not show it."""
    in_use = body.get("chat_template") or template or tokenizer.chat_template
    if "messages" in body and "strftime_now" in str(in_use):
        _say(
            "the chat template reads the date. A request of another day, or to an engine in "
            "another time zone, may have had other tokens, and the answer is not for those"
        )


def main(words: list[str] | None = None) -> int:
    arguments = _parser().parse_args(words)
    try:
        body = body_of(_read_request(arguments))
        _check_adapter(body, arguments)
        # The engines read a template as text, which makes its line ends alike.
        template = arguments.chat_template and _read(arguments.chat_template).replace("\r\n", "\n")
        with contextlib.redirect_stdout(sys.stderr):
            tokenizer = _load_tokenizer(arguments.tokenizer)
        prompt = cairnkv.tokenize(body, tokenizer, engine=arguments.engine, chat_template=template)
        _check_date(body, tokenizer, template)
    except Exception as error:  # a template is a program, and may raise anything
        _say(str(error))
        return 1
    fields = {"tokens": prompt.tokens, "cache_salt": prompt.salt, "extra_key": prompt.extra_key}
    print(json.dumps(fields))
    return 0


if __name__ == "__main__":
    sys.exit(main())
