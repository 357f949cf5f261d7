"""One layout's namespace, and the hits found in it."""

from __future__ import annotations

import contextlib
import json
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

from . import _arguments as arguments
from ._batch import Batch, Chain
from ._buffers import Buffer
from ._handle import Handle
from ._library import CData, ffi, lib, text
from ._results import Info, Key, Position, Stat, Statuses, read_info
from ._status import ArgumentError, Error, check, last_error

if TYPE_CHECKING:
    from ._client import Client

_HASHES = {"sha256": lib.CAIRN_HASH_SHA256, "xxh3": lib.CAIRN_HASH_XXH3_128}
_LIMIT_TOKENS_MAX = 2**63 - 1


def _close_cache(client: Handle, cache: Handle) -> None:
    # A closed client has freed its caches already.
    with contextlib.suppress(Error), client:
        cache.close()


def _named(keys: Iterable[Key | Position], chain: Sequence[bytes] | None) -> Batch:
    return Batch(None if chain is None else Chain(chain), keys)


def _put_options(wait: bool, timeout: float | None) -> CData:
    return arguments.options(timeout, flags=0 if wait else lib.CAIRN_NO_WAIT)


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
        weakref.finalize(self, _close_cache, client._handle, self._handle).atexit = False

    def _call(self, function: Callable[..., int], *rest: object) -> None:
        with self.client._handle, self._handle as cache:
            check(function(cache, *rest))

    def _run(self, function: Callable[..., int], batch: Batch, *rest: object) -> Statuses:
        with batch:
            self._call(function, *batch.arguments, *rest)
            return batch.statuses(last_error())

    def chain(
        self,
        tokens: Iterable[SupportsIndex],
        *,
        salt: bytes | str | None = None,
        hash: Literal["sha256", "xxh3"] = "sha256",
        timeout: float | None = None,
    ) -> list[bytes]:
        """Hashes tokens into a chain, dropping a partial unit. The server is not asked.

        "xxh3" is not safe where end users choose the tokens.
        """
        if hash not in _HASHES:
            raise ArgumentError(f"unknown hash {hash!r}; expected one of {list(_HASHES)}")
        numbers = arguments.token_array(tokens)
        seed = ffi.from_buffer(salt.encode() if isinstance(salt, str) else salt or b"")
        made = ffi.new("struct cairn_chain **")
        self._call(
            lib.cairn_chain_from_tokens, numbers, len(numbers), seed, len(seed), _HASHES[hash], made
        )
        with ffi.gc(made[0], lib.cairn_free) as chain:
            step = chain.hash_bytes
            joined = ffi.buffer(chain.hashes, chain.count * step)[:]
        return [joined[start : start + step] for start in range(0, len(joined), step)]

    def put(
        self,
        chain: Sequence[bytes],
        objects: Iterable[tuple[int, int, int, Buffer]],
        *,
        wait: bool = True,
        timeout: float | None = None,
    ) -> Statuses:
        """Stores each (group, shard, end_token, buffer), and places it in the prefix tree.

        Without `wait` it never waits for room, and an object may be evicted before it is on disk.
        """
        options = _put_options(wait, timeout)
        batch = Batch.with_buffers(Chain(chain), objects, writable=False)
        return self._run(lib.cairn_put, batch, options)

    def put_keys(
        self,
        objects: Iterable[tuple[Key, Buffer]],
        *,
        wait: bool = True,
        timeout: float | None = None,
    ) -> Statuses:
        """Stores each (key, buffer), which stays unplaced until a call brings its chain."""
        options = _put_options(wait, timeout)
        return self._run(lib.cairn_put, Batch.with_buffers(None, objects, writable=False), options)

    def get(
        self,
        chain: Sequence[bytes],
        objects: Iterable[tuple[int, int, int, Buffer]],
        *,
        timeout: float | None = None,
    ) -> Statuses:
        """Fills each (group, shard, end_token, buffer). One that is not ok is left undefined."""
        options = arguments.options(timeout)
        batch = Batch.with_buffers(Chain(chain), objects, writable=True)
        return self._run(lib.cairn_get, batch, options)

    def get_keys(
        self, objects: Iterable[tuple[Key, Buffer]], *, timeout: float | None = None
    ) -> Statuses:
        """Fills each (key, buffer). One that is not ok is left undefined."""
        options = arguments.options(timeout)
        return self._run(lib.cairn_get, Batch.with_buffers(None, objects, writable=True), options)

    def lookup(
        self,
        chain: Sequence[bytes],
        limit_tokens: int | None = None,
        *,
        hold: float = arguments.DEFAULT_HOLD_S,
        timeout: float | None = None,
    ) -> Hit:
        """Finds the longest prefix to resume from, and holds its objects for `hold` seconds."""
        limit = _LIMIT_TOKENS_MAX if limit_tokens is None else operator.index(limit_tokens)
        limit = max(0, min(limit, _LIMIT_TOKENS_MAX))
        hold_ms = arguments.hold_ms(hold)
        flags = 0 if hold_ms else lib.CAIRN_NO_HOLD
        options = arguments.options(timeout, hold_ms=hold_ms, flags=flags)
        hashes = Chain(chain)
        found = ffi.new("struct cairn_hit **")
        self._call(lib.cairn_lookup, hashes.pointer, limit, options, found)
        with ffi.gc(found[0], lib.cairn_free) as hit:
            return Hit(self, hit, timeout)

    def release_hold(self, hold: int, *, timeout: float | None = None) -> None:
        """Ends the hold `Hit.hold`, which may come from another process."""
        hold = arguments.unsigned(hold, 64, "the hold")
        self._call(lib.cairn_release_hold, hold, arguments.options(timeout))

    def exists(
        self,
        keys: Iterable[Key | Position],
        *,
        hold: float | None = None,
        chain: Sequence[bytes] | None = None,
        timeout: float | None = None,
    ) -> Statuses:
        """With `hold`, holds the objects for so many seconds and reads them from the disk."""
        options = arguments.options(timeout, hold_ms=arguments.hold_ms(hold))
        return self._run(lib.cairn_exists, _named(keys, chain), options)

    def release(
        self,
        keys: Iterable[Key | Position],
        *,
        chain: Sequence[bytes] | None = None,
        timeout: float | None = None,
    ) -> Statuses:
        """Ends one hold of `exists()` on each object."""
        return self._run(lib.cairn_release, _named(keys, chain), arguments.options(timeout))

    def delete(
        self,
        keys: Iterable[Key | Position],
        *,
        chain: Sequence[bytes] | None = None,
        timeout: float | None = None,
    ) -> Statuses:
        """Deletes durably. `miss` marks the objects that were not there."""
        return self._run(lib.cairn_delete, _named(keys, chain), arguments.options(timeout))

    def stat(
        self,
        keys: Iterable[Key | Position],
        *,
        chain: Sequence[bytes] | None = None,
        timeout: float | None = None,
    ) -> list[Stat]:
        batch = _named(keys, chain)
        infos = ffi.new("struct cairn_info[]", len(batch))
        statuses = self._run(lib.cairn_stat, batch, infos, arguments.options(timeout))
        return [read_info(Stat, infos[i], status=status) for i, status in enumerate(statuses)]

    def keys(self, *, timeout: float | None = None) -> Iterator[Info]:
        """Lists the objects, a page at a time. `timeout` applies to each page."""
        listed = ffi.new("struct cairn_page **")
        cursor = 0
        while True:
            self._call(lib.cairn_list, cursor, arguments.options(timeout), listed)
            with ffi.gc(listed[0], lib.cairn_free) as page:
                cursor = page.cursor
                infos = [read_info(Info, info) for info in page.infos[0 : page.count]]
            yield from infos
            if cursor == 0:
                return

    def flush(self, *, timeout: float | None = None) -> None:
        """Returns once all that the layout stored before the call is durable."""
        self._call(lib.cairn_flush, arguments.options(timeout))

    def purge(self, *, timeout: float | None = None) -> int:
        """Deletes every object of the layout, durably, and returns how many there were."""
        deleted = ffi.new("uint64_t *")
        self._call(lib.cairn_purge, deleted, arguments.options(timeout))
        return int(deleted[0])

    def close(self) -> None:
        """Optional, since closing the client does it. Waits for the calls of other threads."""
        _close_cache(self.client._handle, self._handle)

    def __enter__(self) -> Cache:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Cache {self.name}#{self.fingerprint}>"


class Hit:
    """The answer to a lookup. Leaving its `with` block releases its hold."""

    def __init__(self, cache: Cache, hit: CData, timeout: float | None) -> None:
        self.tokens: int = hit.tokens
        self.attention_tokens: int = hit.attention_tokens
        self.objects: list[Position] = [
            (position.group, position.shard, position.end_token)
            for position in hit.objects[0 : hit.object_count]
        ]
        self.hold: int = hit.hold  # 0: nothing is held
        self._cache = cache
        self._timeout = timeout

    def release(self, *, timeout: float | None = None) -> None:
        """Ends the hold. It may be repeated, and has the lookup's timeout by default."""
        if self.hold:
            timeout = self._timeout if timeout is None else timeout
            self._cache.release_hold(self.hold, timeout=timeout)
            self.hold = 0

    def __enter__(self) -> Hit:
        return self

    def __exit__(self, *exception: object) -> None:
        # A hold that cannot be released expires, or has died with its server.
        with contextlib.suppress(Error):
            self.release()

    def __repr__(self) -> str:
        return f"<Hit of {self.tokens} tokens in {len(self.objects)} objects>"
