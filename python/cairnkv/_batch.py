"""Builds the C arrays of a batch of objects, and reads their results."""

from __future__ import annotations

import operator
from array import array
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, Literal

from ._buffers import Segments, address_of
from ._library import CData, ffi
from ._paged import PagedBuffer, PagedBuffers
from ._results import Statuses
from ._status import ArgumentError, status_of

_HASH = ffi.typeof("uint8_t[]")
_OBJECT = ffi.typeof("struct cairn_object")
# No layout has this group or shard and no chain this token, so the server refuses that one object.
_OUT_OF_RANGE = 2**32 - 1


def _coordinates(numbers: list[int]) -> array[int]:
    try:
        return array("I", numbers)
    except OverflowError:
        integers = map(operator.index, numbers)
        return array(
            "I", [number if 0 <= number < _OUT_OF_RANGE else _OUT_OF_RANGE for number in integers]
        )


class Chain:
    """`pointer` is a `struct cairn_chain *`, valid while this object lives."""

    def __init__(self, hashes: Sequence[bytes]) -> None:
        try:
            joined = b"".join(hashes)
        except TypeError as error:
            raise TypeError(f"a chain is a list of bytes: {error}") from None
        lengths = sorted(set(map(len, hashes)))
        if len(lengths) > 1:
            raise ArgumentError(f"the chain's hashes differ in length: {lengths} bytes")
        self._hashes = ffi.from_buffer(_HASH, joined)
        hash_bytes = len(joined) // max(1, len(hashes))
        self.pointer = ffi.new("struct cairn_chain *", (self._hashes, hash_bytes, len(hashes)))


class Batch:
    """Objects named by end token, with a chain, or else by hash.

    All that `arguments` points to stays valid until `release()`.
    """

    def __init__(
        self, chain: Chain | None, groups: list[int], shards: list[int], ends: list[Any]
    ) -> None:
        self._chain = chain
        self._segments: Segments | None = None
        self.origins: CData = None  # of a put, whose options point to them
        self._objects = ffi.new("struct cairn_object[]", len(ends))
        self._column("group", "I")[:] = _coordinates(groups)
        self._column("shard", "I")[:] = _coordinates(shards)
        if chain is None:
            self._set_hashes(ends)
        else:
            self._column("end_token", "I")[:] = _coordinates(ends)

    def _column(self, field: str, code: Literal["I", "L", "Q"]) -> memoryview:
        """One field of every object. Filling rows through cffi takes ten times as long."""
        words = memoryview(ffi.buffer(self._objects)).cast(code)
        first = ffi.offsetof(_OBJECT, field) // words.itemsize
        return words[first :: ffi.sizeof(_OBJECT) // words.itemsize]

    def _set_hashes(self, hashes: list[Any]) -> None:
        if set(map(type, hashes)) != {bytes}:
            hashes = [memoryview(digest).tobytes() for digest in hashes]
        lengths = array("I", map(len, hashes))
        self._hashes = ffi.from_buffer(_HASH, b"".join(hashes))
        starts = array("L", accumulate(lengths, initial=address_of(self._hashes)))
        self._column("hash", "L")[:] = starts[:-1]
        self._column("hash_bytes", "I")[:] = lengths

    @classmethod
    def of_names(cls, chain: Chain | None, names: Iterable[Sequence[Any]]) -> Batch:
        """A name is (group, shard, end_token) with a chain, and else a key."""
        rows = list(names)
        groups = [group for group, _, _ in rows]
        return cls(chain, groups, [shard for _, shard, _ in rows], [end for _, _, end in rows])

    @classmethod
    def with_buffers(
        cls, chain: Chain | None, objects: Iterable[Sequence[Any]], *, writable: bool
    ) -> Batch:
        """An object is (group, shard, end_token, buffer) with a chain, and else (key, buffer)."""
        rows = list(objects)
        if chain is None:
            batch = cls.of_names(chain, [key for key, _ in rows])
        else:
            batch = cls.of_names(chain, [(group, shard, end) for group, shard, end, _ in rows])
        try:
            batch._attach([row[-1] for row in rows], writable)
        except BaseException:
            batch.release()
            raise
        return batch

    def _attach(self, buffers: list[Any], writable: bool) -> None:
        segments = self._segments = Segments(writable=writable)
        counts = array("I")
        try:
            for buffer in buffers:
                counts.append(segments.add(buffer))
        except (ArgumentError, TypeError) as error:
            error.args = (f"object {len(counts)}: {error}",)
            raise
        row_bytes = ffi.sizeof("struct cairn_segment")
        table = segments.table.buffer_info()[0]
        starts = array("L", accumulate((count * row_bytes for count in counts), initial=table))
        self._column("segments", "L")[:] = starts[:-1]
        self._column("segment_count", "I")[:] = counts

    def __len__(self) -> int:
        return len(self._objects)

    @property
    def arguments(self) -> tuple[CData, CData, int]:
        """The chain, the objects and their count."""
        return self._chain.pointer if self._chain else ffi.NULL, self._objects, len(self)

    @property
    def gpu_tensors(self) -> list[Any]:
        """One of the batch's tensors for each GPU."""
        return list(self._segments.gpu_tensors.values()) if self._segments else []

    def statuses(self, reason: str) -> Statuses:
        """Valid only after the call has ended."""
        numbers = self._column("status", "I").tolist()
        return Statuses(map(status_of, numbers), reason, self._column("moved_bytes", "Q").tolist())

    def release(self) -> None:
        if self._segments:
            self._segments.release()


def _buffer_of(buffers: PagedBuffers, group: int, shard: int) -> PagedBuffer:
    of_group = buffers.get(group, {})
    if isinstance(of_group, PagedBuffer):
        return of_group
    if shard not in of_group:
        raise ArgumentError(f"there is no paged buffer for group {group}, shard {shard}")
    return of_group[shard]


class BlockBatch(Batch):
    """Objects that are (group, shard, end_token, block), in their group's or shard's buffer."""

    def __init__(
        self, chain: Chain, buffers: PagedBuffers, objects: Iterable[Sequence[int]]
    ) -> None:
        rows = list(objects)
        # By columns, since keeping a new tuple for each object would wake the garbage collector.
        groups, shards = [group for group, _, _, _ in rows], [row[1] for row in rows]
        super().__init__(chain, groups, shards, [row[2] for row in rows])
        used = set(zip(groups, shards, strict=True))
        self._buffers = {shard: _buffer_of(buffers, *shard) for shard in used}
        addresses = {shard: address_of(one._pointer) for shard, one in self._buffers.items()}
        self.blocks = ffi.new("struct cairn_block[]", len(rows))
        words = memoryview(ffi.buffer(self.blocks)).cast("Q")
        try:
            words[0::2] = array("Q", [addresses[one] for one in zip(groups, shards, strict=True)])
            words[1::2] = array("Q", [row[3] for row in rows])
        except OverflowError:
            raise ArgumentError("a block's id is negative or too large") from None
