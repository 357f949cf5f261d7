"""Named pins: prepares the calls on them, and reads their descriptions."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _arguments as arguments
from ._batch import Chain
from ._calls import Call
from ._library import CData, ffi, lib, text
from ._status import ArgumentError

if TYPE_CHECKING:
    from ._cache import Cache


@dataclass(frozen=True)
class Pin:
    """A named pin, as the server described it at the time of the call."""

    name: str
    tokens: int  # of the hit that it protects
    expires_at_s: int | None  # Unix time on the server; None if it never expires
    objects: int
    bytes: int  # of those objects, which other pins may share
    boundaries: tuple[builtins.bytes, ...]  # the hashes at which its last objects end


def read_pin(pin: CData) -> Pin:
    step = pin.hash_bytes
    joined = ffi.buffer(pin.boundaries, step * pin.boundary_count)[:]
    return Pin(
        name=text(pin.name),
        tokens=pin.tokens,
        expires_at_s=pin.expires_at_s or None,
        objects=pin.objects,
        bytes=pin.bytes,
        boundaries=tuple(joined[start : start + step] for start in range(0, len(joined), step)),
    )


def _duration_s(seconds: float) -> int:
    if isinstance(seconds, bool) or not seconds > 0:
        raise ArgumentError(f"seconds is {seconds}; expected more than 0, or math.inf")
    forever: int = lib.CAIRN_PIN_FOREVER
    return forever if seconds == math.inf else math.ceil(min(seconds, forever - 1))


def _described(
    function: Callable[..., int], name: str, given: Callable[[], tuple[object, ...]], options: CData
) -> Call[Pin | None]:
    """`given` has the arguments after the name, and keeps alive what they point to."""
    c_name = arguments.c_text(name, "the pin's name")
    pin = ffi.new("struct cairn_named_pin *")
    return Call(
        lambda cache, options: function(cache, c_name, *given(), options, pin),
        options,
        lambda reason: read_pin(pin) if pin.tokens else None,
        takes_miss=True,
    )


def pin(
    cache: Cache,
    /,
    name: str,
    chain: Sequence[bytes],
    seconds: float,
    *,
    limit_tokens: int | None = None,
    wait: float = 0,
    wait_tokens: int | None = None,
    timeout: float | None = None,
) -> Call[Pin | None]:
    """Protects the chain's hit from eviction for `seconds`, in the place of any pin of that name.

    It gives None, and changes nothing, if there is no hit. It waits for one as `lookup` does.
    """
    limit, duration_s = arguments.limit_tokens(limit_tokens), _duration_s(seconds)
    hashes = Chain(chain)
    options = arguments.options(timeout, **arguments.waiting(wait, wait_tokens))
    return _described(lib.cairn_set_pin, name, lambda: (hashes.pointer, limit, duration_s), options)


def renew_pin(
    cache: Cache, /, name: str, seconds: float, *, timeout: float | None = None
) -> Call[Pin | None]:
    """Makes the pin expire `seconds` from now. It gives None if the pin has ended already."""
    duration_s = _duration_s(seconds)
    return _described(lib.cairn_renew_pin, name, lambda: (duration_s,), arguments.options(timeout))


def release_pin(cache: Cache, /, name: str, *, timeout: float | None = None) -> Call[Pin | None]:
    """Ends the pin, and gives what it was. It gives None if the pin has ended already."""
    return _described(lib.cairn_release_pin, name, tuple, arguments.options(timeout))
