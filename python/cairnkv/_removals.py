"""Follows what the server removes from a layout."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from . import _arguments as arguments
from ._library import CData, ffi, lib
from ._results import Key

if TYPE_CHECKING:
    from ._cache import Cache


class Removal(NamedTuple):
    """An object that a server has stopped serving."""

    group: int
    shard: int
    hash: bytes
    end_token: int  # 0 for a bare object

    @property
    def key(self) -> Key:
        return self.group, self.shard, self.hash


class Removals(list[Removal]):
    """With `has_lost`, objects may have gone, or come back, that are not listed."""

    has_lost = False


class Subscription:
    """Made by `Cache.subscribe()`. It needs no closing. One thread at a time may read it."""

    def __init__(self, cache: Cache, timeout: float | None) -> None:
        self._cache = cache
        self._page: CData = ffi.NULL
        self.read(timeout=timeout)

    def read(self, *, timeout: float | None = None) -> Removals:
        """Returns the next removals, oldest first, without waiting for any. Only an empty result
        means that no more are ready. After an `Error`, the next read goes on from the same place.
        """
        return self._read(arguments.options(timeout))

    def poll(self, *, timeout: float | None = None) -> Removals:
        """Like `read()`, for a loop: it asks no server that is idle. A server reports its next
        removal by itself, so one of this very moment may be left for the next call."""
        return self._read(arguments.options(timeout, flags=lib.CAIRN_NO_WAIT))

    def _read(self, options: CData) -> Removals:
        page = ffi.new("struct cairn_removals **")
        self._cache._call(lib.cairn_read_removals, self._page, options, page)
        self._page = ffi.gc(page[0], lib.cairn_free)
        removals = Removals(
            Removal(one.group, one.shard, ffi.buffer(one.hash, one.hash_bytes)[:], one.end_token)
            for one in self._page.removals[0 : self._page.count]
        )
        removals.has_lost = bool(self._page.has_lost)
        return removals
