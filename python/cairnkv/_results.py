"""What calls return about objects."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from ._library import CData, ffi, lib
from ._status import Status

Key: TypeAlias = tuple[int, int, bytes]  # group, shard, hash
Position: TypeAlias = tuple[int, int, int]  # group, shard, end token

_Info = TypeVar("_Info", bound="Info")


class Statuses(list[Status]):
    """A status for each object of a batch, in order."""

    def __init__(
        self, statuses: Iterable[Status] = (), reason: str = "", moved: Iterable[int] = ()
    ) -> None:
        super().__init__(statuses)
        self.reason = reason  # why the first object with a wrong size, position or key was refused
        self.moved = list(moved)  # bytes for each object; 0 for a put of a published key

    @property
    def ok(self) -> bool:
        return self.count(Status.OK) == len(self)

    @property
    def moved_bytes(self) -> int:
        return sum(self.moved)


class DataPath(NamedTuple):
    """How a buffer's bytes move, and why."""

    name: str
    reason: str


@dataclass(frozen=True)
class Info:
    """A stored object."""

    group: int
    shard: int
    hash: builtins.bytes
    parent: builtins.bytes  # empty for a bare object, and for a prompt's first boundary
    end_token: int  # 0 for a bare object, which is not linked into the prefix tree
    bytes: int
    packed_bytes: int  # what it is stored in if it is packed, and otherwise 0
    stored_at_s: int  # Unix time of the put
    gets: int
    in_ram: bool
    on_disk: bool
    held: bool
    pinned: bool  # with a name or without
    tag: int | None  # the `salt_tag()` that its put had, or None if it had none

    @property
    def key(self) -> Key:
        return self.group, self.shard, self.hash


@dataclass(frozen=True)
class Stat(Info):
    """The answer about one key. Unless it is `ok`, the other fields are zero or empty."""

    status: Status

    @property
    def ok(self) -> bool:
        return self.status.ok

    def __bool__(self) -> bool:
        return self.ok


def read_info(kind: type[_Info], info: CData, tag: int, **more: Status) -> _Info:
    return kind(
        group=info.group,
        shard=info.shard,
        hash=ffi.buffer(info.hash, info.hash_bytes)[:],
        parent=ffi.buffer(info.parent, info.parent_bytes)[:],
        end_token=info.end_token,
        bytes=info.bytes,
        packed_bytes=info.packed_bytes,
        stored_at_s=info.stored_at_s,
        gets=info.gets,
        in_ram=bool(info.flags & lib.CAIRN_INFO_IN_RAM),
        on_disk=bool(info.flags & lib.CAIRN_INFO_ON_DISK),
        held=bool(info.flags & lib.CAIRN_INFO_HELD),
        tag=tag or None,
        pinned=bool(info.flags & (lib.CAIRN_INFO_PINNED | lib.CAIRN_INFO_NAMED_PIN)),
        **more,
    )
