"""A batch as libcairn takes it, and its results. Making the call is left to others."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from ._buffers import Segments
from ._library import CData, ffi
from ._results import Statuses
from ._status import ArgumentError, status_of

_HASH = ffi.typeof("uint8_t[]")
# No layout has this group or shard and no chain this token, so the server refuses that one object.
_NOWHERE = 2**32 - 1


def _coordinate(number: int) -> int:
    number = operator.index(number)
    return number if 0 <= number < _NOWHERE else _NOWHERE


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

    def __init__(self, chain: Chain | None, names: Iterable[Sequence[Any]]) -> None:
        self._chain = chain
        self._hashes: list[CData] = []
        self._segments: Segments | None = None
        rows = self._rows_by_hash(names) if chain is None else self._rows_by_token(names)
        self._objects = ffi.new("struct cairn_object[]", rows)

    def _rows_by_token(self, names: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
        return [
            (_coordinate(group), _coordinate(shard), _coordinate(end_token))
            for group, shard, end_token in names
        ]

    def _rows_by_hash(self, names: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
        rows = []
        for group, shard, digest in names:
            memory = ffi.from_buffer(_HASH, digest)
            self._hashes.append(memory)
            rows.append((_coordinate(group), _coordinate(shard), 0, len(memory), memory))
        return rows

    @classmethod
    def with_buffers(
        cls, chain: Chain | None, objects: Iterable[Sequence[Any]], *, writable: bool
    ) -> Batch:
        """An object is (group, shard, end_token, buffer) with a chain, and else (key, buffer)."""
        if chain is None:
            pairs = [(key, buffer) for key, buffer in objects]
        else:
            pairs = [((group, shard, end), buffer) for group, shard, end, buffer in objects]
        batch = cls(chain, [name for name, _ in pairs])
        try:
            batch._attach([buffer for _, buffer in pairs], writable)
        except BaseException:
            batch.release()
            raise
        return batch

    def _attach(self, buffers: list[Any], writable: bool) -> None:
        segments = self._segments = Segments(writable=writable)
        ends: list[int] = []
        try:
            for buffer in buffers:
                segments.add(buffer)
                ends.append(len(segments.rows))
        except (ArgumentError, TypeError) as error:
            error.args = (f"object {len(ends)}: {error}",)
            raise
        table = self._segment_table = ffi.new("struct cairn_segment[]", segments.rows)
        start = 0
        for entry, end in zip(self._objects, ends, strict=True):
            entry.segments = table + start
            entry.segment_count = end - start
            start = end

    def __len__(self) -> int:
        return len(self._objects)

    @property
    def arguments(self) -> tuple[CData, CData, int]:
        """The chain, the objects and their count."""
        return self._chain.pointer if self._chain else ffi.NULL, self._objects, len(self)

    @property
    def gpu_tensors(self) -> list[Any]:
        """One for each device."""
        return list(self._segments.gpu_tensors.values()) if self._segments else []

    def statuses(self, reason: str) -> Statuses:
        """Only after the call has ended."""
        return Statuses(
            [status_of(entry.status) for entry in self._objects],
            reason,
            [entry.moved_bytes for entry in self._objects],
        )

    def release(self) -> None:
        self._hashes.clear()
        if self._segments:
            self._segments.release()
