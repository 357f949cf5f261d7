"""Guards the memory of chunks that Cairn is moving.

LMCache frees such a chunk if an operator forces a clear of L1, or if its lock expires. Its
allocator calls the chunk's `invalidate` before it gives the memory to another chunk.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence

from lmcache.v1.memory_management import MemoryObj

from .. import Error, Status


def are_intact(objects: Sequence[MemoryObj]) -> bool:
    return all(one.is_valid() for one in objects)


@contextlib.contextmanager
def kept_from_reuse(objects: Sequence[MemoryObj]) -> Iterator[None]:
    """Makes a thread that frees one of the chunks wait until the block has ended. Raises `Error` if
    one has been freed already. A store can be checked afterwards, but a load cannot be undone."""
    has_ended = threading.Event()

    def invalidate(one: MemoryObj) -> None:
        has_ended.wait()
        type(one).invalidate(one)

    try:
        for one in objects:
            one.invalidate = functools.partial(invalidate, one)
        if not are_intact(objects):
            raise Error("cancelled: LMCache has freed a chunk before its load", Status.CANCELLED)
        yield
    finally:
        has_ended.set()
        for one in objects:
            vars(one).pop("invalidate", None)
