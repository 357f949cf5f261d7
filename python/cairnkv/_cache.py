"""An open layout, and the calls on its objects."""

from __future__ import annotations

import contextlib
import functools
import json
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, SupportsIndex

from . import _arguments as arguments
from . import _calls as calls
from . import _pins
from ._calls import Call, Result
from ._handle import Handle
from ._hit import Hit
from ._library import CData, ffi, lib, text
from ._missing import Missing, collecting_missing
from ._removals import Subscription
from ._results import Info, read_info
from ._status import ArgumentError, Error, Status, check, last_error
from ._tags import TaggedChain, salt_tag
from ._transfers import Id, Transfer

if TYPE_CHECKING:
    from ._client import Client

_Given = ParamSpec("_Given")

_HASHES = {"sha256": lib.CAIRN_HASH_SHA256, "xxh3": lib.CAIRN_HASH_XXH3_128}


def _close_cache(client: Handle, cache: Handle) -> None:
    # A closed client has freed its caches already.
    with contextlib.suppress(Error), client.use():
        if client.pointer:
            cache.close()


def _close_unreachable(client: Handle, cache: Handle, running: set[int]) -> None:
    # A running transfer means that the client is garbage too. The client then frees the cache.
    if not running:
        _close_cache(client, cache)


def _take_chain(made: CData, salt: bytes | str | None) -> TaggedChain:
    with ffi.gc(made, lib.cairn_free) as chain:
        step = chain.hash_bytes
        joined = ffi.buffer(chain.hashes, chain.count * step)[:]
    hashes = [joined[start : start + step] for start in range(0, len(joined), step)]
    return TaggedChain(hashes, salt_tag(salt))


def _blocking(
    prepare: Callable[Concatenate[Cache, _Given], Call[Result]],
) -> Callable[Concatenate[Cache, _Given], Result]:
    @functools.wraps(prepare)
    def method(cache: Cache, /, *given: _Given.args, **named: _Given.kwargs) -> Result:
        call = prepare(cache, *given, **named)
        try:
            check(call.outcome(cache._begin(call)))
            return call.result(last_error())
        finally:
            call.release()

    return method


def _started(
    prepare: Callable[Concatenate[Cache, _Given], Call[Result]],
) -> Callable[Concatenate[Starter, _Given], Transfer[Result]]:
    def method(self: Starter, /, *given: _Given.args, **named: _Given.kwargs) -> Transfer[Result]:
        cache = self._cache
        return cache.client.transfers._start(cache, self._id, prepare(cache, *given, **named))

    functools.update_wrapper(method, prepare)
    return method


class Cache:
    """Made by `Client.open()`.

    The calls that take `keys` take positions (group, shard, end_token) instead with `chain=`.
    """

    def __init__(self, client: Client, pointer: CData) -> None:
        self.client = client
        self.name = text(lib.cairn_cache_name(pointer))
        self.fingerprint = text(lib.cairn_cache_fingerprint(pointer))
        self.layout: dict[str, Any] = json.loads(text(lib.cairn_cache_layout(pointer)))
        self._handle = Handle("cache", pointer, lib.cairn_cache_close)
        self._is_closing = False
        self._running: set[int] = set()  # its transfers' numbers
        weakref.finalize(
            self, _close_unreachable, client._handle, self._handle, self._running
        ).atexit = False

    def _call(self, function: Callable[..., int], *rest: object) -> None:
        check(self._use(function, *rest))

    def _use(self, function: Callable[..., int], *rest: object) -> int:
        with self.client._handle.use(), self._handle.use():
            # Closing the client frees its caches too.
            return function(self.client._handle.pointer and self._handle.pointer, *rest)

    def _begin(self, call: Call[Any]) -> int:
        # A transfer that began after close() had stopped the others would outlive the cache.
        if self._is_closing and call.options.queue:
            raise Error("the cache is closed", Status.CANCELLED)
        return self._use(call.begin, call.options)

    put = _blocking(calls.put)
    put_keys = _blocking(calls.put_keys)
    put_blocks = _blocking(calls.put_blocks)
    get = _blocking(calls.get)
    get_keys = _blocking(calls.get_keys)
    get_blocks = _blocking(calls.get_blocks)
    lookup = _blocking(calls.lookup)
    release_hold = _blocking(calls.release_hold)
    exists = _blocking(calls.exists)
    release = _blocking(calls.release)
    delete = _blocking(calls.delete)
    stat = _blocking(calls.stat)
    flush = _blocking(calls.flush)
    purge = _blocking(calls.purge)
    pin = _blocking(_pins.pin)
    renew_pin = _blocking(_pins.renew_pin)
    release_pin = _blocking(_pins.release_pin)

    def start(self, id: Id | None = None) -> Starter:
        """`cache.start().get(...)` runs the call in the background, and can be awaited.

        Starting a known `id` again starts nothing, and gives the same transfer.
        """
        return Starter(self, id)

    def chain(
        self,
        tokens: Iterable[SupportsIndex],
        *,
        salt: bytes | str | None = None,
        hash: Literal["sha256", "xxh3"] = "sha256",
        timeout: float | None = None,
    ) -> TaggedChain:
        """Hashes tokens into a chain, dropping a partial unit. The server is not asked.

        "xxh3" is not safe where end users choose the tokens.
        """
        if hash not in _HASHES:
            raise ArgumentError(f"unknown hash {hash!r}; expected one of {list(_HASHES)}")
        numbers = arguments.token_array(tokens)
        seed = arguments.salt_bytes(salt)
        made = ffi.new("struct cairn_chain **")
        self._call(
            lib.cairn_chain_from_tokens, numbers, len(numbers), seed, len(seed), _HASHES[hash], made
        )
        return _take_chain(made[0], salt)

    def prompt_chain(
        self,
        tokens: Iterable[SupportsIndex],
        salt: bytes | str | None = None,
        extra_key: str | None = None,
        *,
        lora: str | None = None,
    ) -> tuple[TaggedChain, int]:
        """The chain and the limit with which this layout's engine would look the prompt up.

        `extra_key` is SGLang's. `lora` is "NAME=PATH" for SGLang, and "NAME=PATH#DIGEST" for vLLM.
        Raises an `Error` with the status `unsupported` if the layout does not say how to hash.
        """
        numbers, seed = arguments.token_array(tokens), arguments.salt_bytes(salt)
        texts = arguments.c_text(extra_key, "the extra key"), arguments.c_text(lora, "the adapter")
        prompt = arguments.versioned(
            "struct cairn_prompt", token_count=len(numbers), salt_bytes=len(seed)
        )
        prompt.tokens, prompt.salt, (prompt.extra_key, prompt.adapter) = numbers, seed, texts
        made, limit = ffi.new("struct cairn_chain **"), ffi.new("int64_t *")
        self._call(lib.cairn_prompt_chain, prompt, made, limit)
        return _take_chain(made[0], salt), int(limit[0])

    def predict_hit(
        self,
        tokens: Iterable[SupportsIndex],
        salt: bytes | str | None = None,
        extra_key: str | None = None,
        *,
        lora: str | None = None,
        timeout: float | None = None,
    ) -> Hit:
        """For routers: the hit that this layout's engine would get now. See `prompt_chain()`.

        It holds nothing, and counts as neither a use nor a miss.
        """
        chain, limit = self.prompt_chain(tokens, salt, extra_key, lora=lora)
        return self.lookup(chain, limit, counted=False, timeout=timeout)

    def keys(
        self, *, missing_members: Missing = None, timeout: float | None = None
    ) -> Iterator[Info]:
        """Lists the objects, a page at a time. `timeout` applies to each page."""
        listed = ffi.new("struct cairn_page **")
        cursor = 0
        while True:
            options = arguments.options(timeout)
            with collecting_missing(options, missing_members):
                self._call(lib.cairn_list, cursor, options, listed)
            with ffi.gc(listed[0], lib.cairn_free) as page:
                cursor = page.cursor
                infos = [read_info(Info, page.infos[i], page.tags[i]) for i in range(page.count)]
            yield from infos
            if cursor == 0:
                return

    def pins(
        self, *, missing_members: Missing = None, timeout: float | None = None
    ) -> Iterator[_pins.Pin]:
        """Lists the named pins, a page at a time. `timeout` applies to each page."""
        listed = ffi.new("struct cairn_pin_page **")
        cursor = None
        while cursor != 0:
            options = arguments.options(timeout)
            with collecting_missing(options, missing_members):
                self._call(lib.cairn_list_pins, cursor or 0, options, listed)
            with ffi.gc(listed[0], lib.cairn_free) as page:
                cursor = page.cursor
                found = [_pins.read_pin(page.pins[i]) for i in range(page.count)]
            yield from found

    def subscribe(self, *, timeout: float | None = None) -> Subscription:
        """Follows the objects that the server stops serving from now on."""
        return Subscription(self, timeout)

    def close(self) -> None:
        """Optional, since closing the client does it. Waits for the calls of other threads."""
        self._is_closing = True
        self.client.transfers._stop(self)
        _close_cache(self.client._handle, self._handle)

    def __enter__(self) -> Cache:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Cache {self.name}#{self.fingerprint}>"


class Starter:
    """Made by `Cache.start()`. Its calls are the cache's, but return a `Transfer` at once."""

    def __init__(self, cache: Cache, id: Id | None) -> None:
        self._cache = cache
        self._id = id

    put = _started(calls.put)
    put_keys = _started(calls.put_keys)
    put_blocks = _started(calls.put_blocks)
    get = _started(calls.get)
    get_keys = _started(calls.get_keys)
    get_blocks = _started(calls.get_blocks)
    lookup = _started(calls.lookup)
    release_hold = _started(calls.release_hold)
    exists = _started(calls.exists)
    release = _started(calls.release)
    delete = _started(calls.delete)
    stat = _started(calls.stat)
    flush = _started(calls.flush)
    purge = _started(calls.purge)
    pin = _started(_pins.pin)
    renew_pin = _started(_pins.renew_pin)
    release_pin = _started(_pins.release_pin)
