"""Prepares each call on a cache. `Cache` then makes it and blocks, or `Starter` starts it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from . import _arguments as arguments
from ._batch import Batch, BlockBatch, Chain
from ._buffers import Buffer
from ._gpu import Event, Stream, ordering
from ._hit import Hit
from ._library import CData, ffi, lib
from ._missing import Missing, ask_for_missing
from ._paged import PagedBuffers
from ._results import Key, Position, Stat, Statuses, read_info
from ._tags import TaggedChain

if TYPE_CHECKING:
    from ._cache import Cache

Result = TypeVar("Result")


@dataclass
class Call(Generic[Result]):
    """A prepared call. It keeps alive the memory that libcairn may touch, until `release()`."""

    begin: Callable[[CData, CData], int]  # takes the cache and the options
    options: CData
    result: Callable[[str], Result]  # after a success; takes the reason
    release: Callable[[], None] = lambda: None
    event: Event = None  # must outlive the call
    are_intact: CData = None  # and so must this callback
    takes_miss: bool = False  # CAIRN_MISS is a result, and no error

    def outcome(self, number: int) -> int:
        return int(lib.CAIRN_OK) if self.takes_miss and number == lib.CAIRN_MISS else number


def _batched(function: Callable[..., int], batch: Batch, options: CData) -> Call[Statuses]:
    return Call(
        lambda cache, options: function(cache, *batch.arguments, options),
        options,
        batch.statuses,
        batch.release,
    )


def _batch_of(keys: Iterable[Key | Position], chain: Sequence[bytes] | None) -> Batch:
    return Batch.of_names(None if chain is None else Chain(chain), keys)


def _with_payload(
    function: Callable[..., int], batch: Batch, options: CData, stream: Stream, event: Event
) -> Call[Statuses]:
    options.cuda_stream, options.cuda_event = ordering(batch.gpu_tensors, stream, event)
    call = _batched(function, batch, options)
    call.event = event
    return call


def _with_blocks(
    function: Callable[..., int], batch: BlockBatch, options: CData, stream: Stream, event: Event
) -> Call[Statuses]:
    def call_with_blocks(
        cache: CData, chain: CData, objects: CData, count: int, options: CData
    ) -> int:
        return function(cache, chain, objects, count, batch.blocks, options)

    return _with_payload(call_with_blocks, batch, options, stream, event)


def _put_options(
    chain: Sequence[bytes] | None, wait: bool, tag: int | None, timeout: float | None
) -> CData:
    if tag is None:
        tag = chain.tag if isinstance(chain, TaggedChain) else lib.CAIRN_TAG_NONE
    flags = 0 if wait else lib.CAIRN_NO_WAIT
    return arguments.options(timeout, flags=flags, tag=arguments.unsigned(tag, 64, "the tag"))


def _dated(call: Call[Statuses], batch: Batch, stored_at_s: int | None) -> Call[Statuses]:
    if stored_at_s is not None:
        origin = call.options.tag, arguments.unsigned(stored_at_s, 64, "stored_at_s")
        call.options.origins = batch.origins = ffi.new(
            "struct cairn_origin[]", [origin] * len(batch)
        )
    return call


def _checked(call: Call[Statuses], are_intact: Callable[[], bool] | None) -> Call[Statuses]:
    if are_intact:  # if it raises, cffi prints the exception and returns 0
        call.are_intact = ffi.callback("int (void *)", lambda context: bool(are_intact()))
        call.options.are_intact = call.are_intact
    return call


def put(
    cache: Cache,
    /,
    chain: Sequence[bytes],
    objects: Iterable[tuple[int, int, int, Buffer]],
    *,
    wait: bool = True,
    tag: int | None = None,
    stored_at_s: int | None = None,
    are_intact: Callable[[], bool] | None = None,
    stream: Stream = None,
    event: Event = None,
    timeout: float | None = None,
) -> Call[Statuses]:
    """Stores each (group, shard, end_token, buffer), and links it into the prefix tree.

    Without `wait` it never waits for room, and an object may be evicted before it is on disk.
    `tag` is the `salt_tag()` of the chain's salt, which a chain from `Cache.chain()` brings along.
    `stored_at_s` is for a copy, which keeps the original's age.
    `are_intact` is asked, after buffers have been read, whether their objects may be published.
    """
    options = _put_options(chain, wait, tag, timeout)
    batch = Batch.with_buffers(Chain(chain), objects, writable=False)
    call = _with_payload(lib.cairn_put, batch, options, stream, event)
    return _checked(_dated(call, batch, stored_at_s), are_intact)


def put_keys(
    cache: Cache,
    /,
    objects: Iterable[tuple[Key, Buffer]],
    *,
    wait: bool = True,
    tag: int | None = None,
    stored_at_s: int | None = None,
    are_intact: Callable[[], bool] | None = None,
    stream: Stream = None,
    event: Event = None,
    timeout: float | None = None,
) -> Call[Statuses]:
    """Stores each (key, buffer), which stays outside the prefix tree until a call has its chain."""
    options = _put_options(None, wait, tag, timeout)
    batch = Batch.with_buffers(None, objects, writable=False)
    call = _with_payload(lib.cairn_put, batch, options, stream, event)
    return _checked(_dated(call, batch, stored_at_s), are_intact)


def put_blocks(
    cache: Cache,
    /,
    chain: Sequence[bytes],
    buffers: PagedBuffers,
    objects: Iterable[tuple[int, int, int, int]],
    *,
    wait: bool = True,
    tag: int | None = None,
    stream: Stream = None,
    event: Event = None,
    timeout: float | None = None,
) -> Call[Statuses]:
    """Stores each (group, shard, end_token, block) from `buffers[group]`, like `put()`."""
    options = _put_options(chain, wait, tag, timeout)
    batch = BlockBatch(Chain(chain), buffers, objects)
    return _with_blocks(lib.cairn_put_blocks, batch, options, stream, event)


def get(
    cache: Cache,
    /,
    chain: Sequence[bytes],
    objects: Iterable[tuple[int, int, int, Buffer]],
    *,
    wait: float = 0,
    stream: Stream = None,
    event: Event = None,
    timeout: float | None = None,
) -> Call[Statuses]:
    """Fills each (group, shard, end_token, buffer). One that is not ok is left undefined.

    It first waits up to `wait` seconds for the objects to be stored.
    """
    options = arguments.options(timeout, wait_ms=arguments.wait_ms(wait))
    batch = Batch.with_buffers(Chain(chain), objects, writable=True)
    return _with_payload(lib.cairn_get, batch, options, stream, event)


def get_keys(
    cache: Cache,
    /,
    objects: Iterable[tuple[Key, Buffer]],
    *,
    wait: float = 0,
    stream: Stream = None,
    event: Event = None,
    timeout: float | None = None,
) -> Call[Statuses]:
    """Fills each (key, buffer), like `get()`."""
    options = arguments.options(timeout, wait_ms=arguments.wait_ms(wait))
    batch = Batch.with_buffers(None, objects, writable=True)
    return _with_payload(lib.cairn_get, batch, options, stream, event)


def get_blocks(
    cache: Cache,
    /,
    chain: Sequence[bytes],
    buffers: PagedBuffers,
    objects: Iterable[tuple[int, int, int, int]],
    *,
    wait: float = 0,
    stream: Stream = None,
    event: Event = None,
    timeout: float | None = None,
) -> Call[Statuses]:
    """Fills each (group, shard, end_token, block) in `buffers[group]`, like `get()`."""
    options = arguments.options(timeout, wait_ms=arguments.wait_ms(wait))
    batch = BlockBatch(Chain(chain), buffers, objects)
    return _with_blocks(lib.cairn_get_blocks, batch, options, stream, event)


def lookup(
    cache: Cache,
    /,
    chain: Sequence[bytes],
    limit_tokens: int | None = None,
    *,
    hold: float = arguments.DEFAULT_HOLD_S,
    wait: float = 0,
    wait_tokens: int | None = None,
    every_boundary: bool = False,
    counted: bool = True,
    request_id: str | None = None,
    timeout: float | None = None,
) -> Call[Hit]:
    """Finds the longest prefix to resume from, and holds its objects for `hold` seconds.

    It first waits up to `wait` seconds for a hit of `wait_tokens`, by default the longest possible.
    With `every_boundary`, the hit's `resumable_tokens` also has each shorter prefix to resume from.
    Without `counted`, it holds nothing, and no counter, report or recording shows it.
    `cairnctl misses --request` finds it by its `request_id`.
    """
    limit = arguments.limit_tokens(limit_tokens)
    hold_ms = arguments.hold_ms(hold)
    options = arguments.options(
        timeout,
        hold_ms=hold_ms,
        flags=(0 if hold_ms else lib.CAIRN_NO_HOLD)
        | (0 if counted else lib.CAIRN_NO_USE)
        | (lib.CAIRN_EVERY_BOUNDARY if every_boundary else 0),
        **arguments.waiting(wait, wait_tokens),
    )
    hashes = Chain(chain)
    found = ffi.new("struct cairn_hit **")
    request = arguments.request_id(request_id)

    def begin(cache: CData, options: CData) -> int:
        options.request_id = request
        return int(lib.cairn_lookup(cache, hashes.pointer, limit, options, found))

    def read_hit(reason: str) -> Hit:
        return Hit(cache, found[0], timeout)

    def free_hit() -> None:
        hit, found[0] = found[0], ffi.NULL
        lib.cairn_free(hit)

    return Call(begin, options, read_hit, free_hit)


def release_hold(cache: Cache, /, hold: int, *, timeout: float | None = None) -> Call[None]:
    """Ends the hold `Hit.hold`, which may come from another process."""
    hold = arguments.unsigned(hold, 64, "the hold")
    return Call(
        lambda cache, options: lib.cairn_release_hold(cache, hold, options),
        arguments.options(timeout),
        lambda reason: None,
    )


def exists(
    cache: Cache,
    /,
    keys: Iterable[Key | Position],
    *,
    hold: float | None = None,
    wait: float = 0,
    chain: Sequence[bytes] | None = None,
    timeout: float | None = None,
) -> Call[Statuses]:
    """With `hold`, holds the objects for so many seconds and reads them from the disk."""
    options = arguments.options(
        timeout, hold_ms=arguments.hold_ms(hold), wait_ms=arguments.wait_ms(wait)
    )
    return _batched(lib.cairn_exists, _batch_of(keys, chain), options)


def release(
    cache: Cache,
    /,
    keys: Iterable[Key | Position],
    *,
    chain: Sequence[bytes] | None = None,
    timeout: float | None = None,
) -> Call[Statuses]:
    """Ends one hold of `exists()` on each object."""
    return _batched(lib.cairn_release, _batch_of(keys, chain), arguments.options(timeout))


def delete(
    cache: Cache,
    /,
    keys: Iterable[Key | Position],
    *,
    chain: Sequence[bytes] | None = None,
    timeout: float | None = None,
) -> Call[Statuses]:
    """Deletes durably. `miss` marks the objects that were not there."""
    return _batched(lib.cairn_delete, _batch_of(keys, chain), arguments.options(timeout))


def stat(
    cache: Cache,
    /,
    keys: Iterable[Key | Position],
    *,
    wait: float = 0,
    chain: Sequence[bytes] | None = None,
    missing_members: Missing = None,
    timeout: float | None = None,
) -> Call[list[Stat]]:
    """With `wait`, this is how a consumer learns the size of a blob that is still on its way."""
    options = arguments.options(timeout, wait_ms=arguments.wait_ms(wait))
    collect_missing = ask_for_missing(options, missing_members)
    batch = _batch_of(keys, chain)
    infos = ffi.new("struct cairn_info[]", len(batch))
    options.origins = origins = ffi.new("struct cairn_origin[]", len(batch))

    def read_infos(reason: str) -> list[Stat]:
        collect_missing()
        statuses = batch.statuses(reason)
        return [
            read_info(Stat, infos[i], origins[i].tag, status=status)
            for i, status in enumerate(statuses)
        ]

    return Call(
        lambda cache, options: lib.cairn_stat(cache, *batch.arguments, infos, options),
        options,
        read_infos,
        batch.release,
    )


def flush(cache: Cache, /, *, timeout: float | None = None) -> Call[None]:
    """Ends once all that the layout stored before the call is durable."""
    return Call(lib.cairn_flush, arguments.options(timeout), lambda reason: None)


def purge(cache: Cache, /, *, timeout: float | None = None) -> Call[int]:
    """Deletes every object of the layout, durably, and gives how many there were."""
    deleted = ffi.new("uint64_t *")
    return Call(
        lambda cache, options: lib.cairn_purge(cache, deleted, options),
        arguments.options(timeout),
        lambda reason: int(deleted[0]),
    )
