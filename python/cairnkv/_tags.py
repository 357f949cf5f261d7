"""Tags, by which `cairnctl purge --salt` finds a salt's objects."""

from __future__ import annotations

from collections.abc import Iterable
from typing import SupportsIndex, overload

from . import _arguments as arguments
from ._library import ffi, lib
from ._status import check


def salt_tag(salt: bytes | str | None) -> int:
    """The `tag` for puts whose hashes have this salt, or with None are known to have no salt."""
    seed = arguments.salt_bytes(salt)
    tag = ffi.new("uint64_t *")
    check(lib.cairn_salt_tag(seed, len(seed), tag))
    return int(tag[0])


class TaggedChain(list[bytes]):
    """A list of hashes that gives its `tag` to every put that it is passed to. Slices keep it."""

    def __init__(self, hashes: Iterable[bytes], tag: int) -> None:
        super().__init__(hashes)
        self.tag = tag

    @overload
    def __getitem__(self, index: SupportsIndex) -> bytes: ...
    @overload
    def __getitem__(self, index: slice) -> TaggedChain: ...
    def __getitem__(self, index: SupportsIndex | slice) -> bytes | TaggedChain:
        if isinstance(index, slice):
            return TaggedChain(super().__getitem__(index), self.tag)
        return super().__getitem__(index)

    def copy(self) -> TaggedChain:
        return self[:]
