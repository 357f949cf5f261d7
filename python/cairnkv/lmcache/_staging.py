"""Stable copies of the chunks that are being stored.

LMCache frees a chunk during its store if an operator forces a clear of L1, or its lock expires. A
put straight from L1 could then publish another chunk's bytes under its key.
"""

import asyncio
import ctypes
import mmap
from collections.abc import Iterator

from lmcache.v1.memory_management import MemoryObj

from .. import Error, Status
from .._results import Key

_BATCH_BYTES = 64 << 20

Chunks = list[tuple[Key, MemoryObj]]


def batches(chunks: Chunks) -> Iterator[Chunks]:
    """A chunk that is larger than a batch is one by itself."""
    batch: Chunks = []
    batch_bytes = 0
    for key, chunk in chunks:
        if batch and batch_bytes + chunk.get_size() > _BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
        batch.append((key, chunk))
        batch_bytes += chunk.get_size()
    if batch:
        yield batch


def _require_valid(chunk: MemoryObj) -> None:
    if not chunk.is_valid():
        raise Error("LMCache has freed a chunk before it was stored", Status.CANCELLED)


class Staging:
    """One buffer for all stores. Hold `lock` from a copy until the end of its put."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self._buffer = memoryview(b"")

    async def copy(self, batch: Chunks) -> list[tuple[Key, memoryview]]:
        needed = sum(chunk.get_size() for _, chunk in batch)
        if len(self._buffer) < needed:
            self._buffer = memoryview(mmap.mmap(-1, max(needed, _BATCH_BYTES), mmap.MAP_PRIVATE))
        copies, rest = [], self._buffer
        for key, chunk in batch:
            copy, rest = rest[: chunk.get_size()], rest[chunk.get_size() :]
            _require_valid(chunk)
            ctypes.memmove(ctypes.byref(ctypes.c_char.from_buffer(copy)), chunk.data_ptr, len(copy))
            _require_valid(chunk)
            copies.append((key, copy))
            await asyncio.sleep(0)  # lookups share this thread
        return copies
