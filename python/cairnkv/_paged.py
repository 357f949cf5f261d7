"""An engine's paged cache, described once."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import TypeAlias

from ._arguments import pointer, unsigned
from ._library import CData, ffi, lib
from ._status import ArgumentError, check

_SIZES = ("a stride", "a page's size", "a row's size", "a row's stride")


def _layer(fields: Sequence[int]) -> tuple[CData, ...]:
    if len(fields) not in (3, 5):
        raise ArgumentError(f"a layer has 3 numbers, or 5 with rows, and not {len(fields)}")
    address, *sizes = fields
    return pointer(address), *map(unsigned, sizes, repeat(63), _SIZES)


class PagedBuffer:
    """The memory of one cache group, for `put_blocks()` and `get_blocks()`.

    Each layer is (address, stride, page_bytes), and keeps its page of block `i` at
    `address + i * stride`. An object is a block's pages, in the order of the layers. The memory may
    be the host's or a GPU's, and must stay mapped while transfers use it.

    A page that is a strided slice has two more numbers, (row_bytes, row_stride): its `page_bytes`
    lie in rows of `row_bytes` that start `row_stride` apart.
    """

    def __init__(self, layers: Iterable[Sequence[int]], block_count: int) -> None:
        rows = [_layer(fields) for fields in layers]
        self.block_count = unsigned(block_count, 63, "the number of blocks")
        self.block_bytes: int = sum(row[2] for row in rows)
        created = ffi.new("struct cairn_paged_buffer **")
        check(lib.cairn_paged_buffer_create(rows, len(rows), self.block_count, created))
        self._pointer = ffi.gc(created[0], lib.cairn_paged_buffer_destroy)


# By group. A caller that holds several shards of a group has a buffer for each, by shard.
PagedBuffers: TypeAlias = Mapping[int, PagedBuffer | Mapping[int, PagedBuffer]]
