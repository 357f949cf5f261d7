"""Turns Python's numbers, times, layouts and tokens into libcairn's."""

import array
import codecs
import json
import math
import operator
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, SupportsIndex, TypeAlias
from urllib.parse import unquote

from ._library import CData, ffi
from ._status import ArgumentError

LayoutSource: TypeAlias = Mapping[str, Any] | str | os.PathLike[str]

DEFAULT_HOLD_S = 30.0
_TIME_MS_MAX = 2**31 - 1
_LIMIT_TOKENS_MAX = 2**63 - 1


def unsigned(number: SupportsIndex, bits: int, what: str) -> int:
    value = operator.index(number)
    if not 0 <= value < 1 << bits:
        raise ArgumentError(f"{what} is {value}, which is not from 0 to 2**{bits} - 1")
    return value


def pointer(address: SupportsIndex) -> CData:
    return ffi.cast("void *", unsigned(address, 64, "the address"))


def c_string(string: bytes, what: str) -> bytes:
    if b"\0" in string:
        raise ArgumentError(f"{what} contains a NUL byte")
    return string


def c_text(text: str | None, what: str) -> CData:
    if text is None:
        return ffi.NULL
    if not isinstance(text, str):
        raise TypeError(f"{what} must be text, not {type(text).__name__}")
    return ffi.new("char[]", c_string(text.encode(), what))


def request_id(text: str | None) -> CData:
    """End users may choose it, so no character of it makes a lookup fail."""
    if isinstance(text, str):
        text = text.encode(errors="replace").decode().replace("\0", "?")
    return c_text(text, "the request id")


def c_path(path: str | os.PathLike[str] | None) -> CData:
    return ffi.NULL if path is None else ffi.new("char[]", c_string(os.fsencode(path), "the path"))


def _milliseconds(seconds: float, what: str) -> int:
    if not seconds >= 0:
        raise ArgumentError(f"{what} is {seconds}; expected 0 or more seconds")
    return math.ceil(min(seconds * 1000, _TIME_MS_MAX))


def timeout_ms(seconds: float | None) -> int:
    """To libcairn 0 means the default, so the shortest timeout is 1 ms."""
    return 0 if seconds is None else max(1, _milliseconds(seconds, "timeout"))


def hold_ms(seconds: float | None) -> int:
    return _milliseconds(DEFAULT_HOLD_S if seconds is True else seconds or 0, "hold")


def wait_ms(seconds: float | None) -> int:
    if seconds is True:
        raise ArgumentError("wait is True; expected the seconds to wait for")
    return _milliseconds(seconds or 0, "wait")


def waiting(wait: float, wait_tokens: int | None) -> dict[str, int]:
    """The options of a call that waits for a hit."""
    return {
        "wait_ms": 0 if wait_tokens == 0 else wait_ms(wait),
        "wait_tokens": unsigned(wait_tokens or 0, 32, "wait_tokens"),
    }


def limit_tokens(limit: int | None) -> int:
    if limit is None:
        return _LIMIT_TOKENS_MAX
    return max(0, min(operator.index(limit), _LIMIT_TOKENS_MAX))


def versioned(struct: str, **fields: int) -> CData:
    return ffi.new(f"{struct} *", {"struct_bytes": ffi.sizeof(struct), **fields})


def options(timeout: float | None, **fields: int) -> CData:
    return versioned("struct cairn_options", timeout_ms=timeout_ms(timeout), **fields)


def _user_path(text: str) -> Path:
    """With ~, variables and file://, as libcairn takes its own paths."""
    text = os.path.expandvars(text)
    if url := re.fullmatch(r"file:(?://(?:localhost)?)?([/~.].*)", text, re.IGNORECASE):
        text = unquote(url[1])
    return Path(os.path.expanduser(text))


def layout_json(layout: LayoutSource) -> bytes:
    if isinstance(layout, Mapping):
        # Engines compute their sizes with numpy, whose integers json does not know.
        return json.dumps(dict(layout), default=operator.index).encode()
    if isinstance(layout, str) and layout.removeprefix("\ufeff").lstrip().startswith("{"):
        return c_string(layout.encode(), "the layout")
    try:
        saved = _user_path(os.fspath(layout)).read_bytes()
    except OSError as error:
        raise ArgumentError(f"read the layout: {error}") from error
    # Of UTF-16, which is full of NULs, libcairn needs only the mark to name the cause.
    is_utf16 = saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return c_string(saved[:2] if is_utf16 else saved, "the layout")


def shard_sizes(sizes: Mapping[tuple[int, int], int]) -> CData:
    rows = [
        (
            unsigned(group, 32, "a declared group"),
            unsigned(shard, 32, "a declared shard"),
            unsigned(size, 64, "a declared size"),
        )
        for (group, shard), size in sizes.items()
    ]
    return ffi.new("struct cairn_shard_size[]", rows)


def salt_bytes(salt: bytes | str | None) -> CData:
    """A user's id of 0 or "" must not put that user among those without a salt."""
    if salt is None:
        return ffi.from_buffer(b"")
    if not isinstance(salt, (str, bytes, bytearray, memoryview)):
        raise TypeError(f"the salt must be text or bytes, not {type(salt).__name__}")
    if not salt:
        raise ArgumentError("the salt is empty, which would be no salt; pass None to mean that")
    return ffi.from_buffer(salt.encode(errors="surrogatepass") if isinstance(salt, str) else salt)


def token_array(tokens: Iterable[SupportsIndex]) -> CData:
    # Through a list, since a cast of an array or a tensor would wrap bad tokens around silently.
    listed: list[Any] = tokens.tolist() if hasattr(tokens, "tolist") else list(tokens)
    try:
        return ffi.from_buffer("uint32_t[]", array.array("I", listed))
    except OverflowError:
        wrong = next(token for token in listed if not 0 <= token < 2**32)
        raise ArgumentError(f"token {wrong} is not from 0 to 2**32 - 1") from None
    except TypeError as error:
        raise TypeError(f"tokens must be one flat sequence of integers: {error}") from None
