"""Turns LMCache's keys into Cairn's. If this mapping changes, all that is stored misses."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from .._results import Key
from .._status import Error

if TYPE_CHECKING:
    from lmcache.v1.distributed.api import MemoryLayoutDesc, ObjectKey
    from lmcache.v1.memory_management import MemoryObj

# `kv_rank` has four bytes: the world's size, the rank, the node's size, and the rank in the node.
RANKS_MAX = 256
_RANK_SHIFT = 16
_BOTH_RANKS = 1 << _RANK_SHIFT | 1

# The shapes and dtypes of a chunk's tensors.
_Format: TypeAlias = tuple[tuple[Any, ...], tuple[Any, ...]]


@functools.lru_cache(maxsize=4096)
def _seed(model: str, world: int, group: int, salt: str, format: _Format) -> bytes:
    shapes, dtypes = format
    fields = [model, world, group, salt, list(map(list, shapes)), list(map(str, dtypes))]
    return hashlib.sha256(json.dumps(fields).encode()).digest()


def _rank_and_world(kv_rank: int) -> tuple[int, int]:
    """The second number is the same for all ranks of an engine, and the two determine `kv_rank`."""
    rank = (kv_rank >> _RANK_SHIFT) % RANKS_MAX
    return rank, kv_rank - rank * _BOTH_RANKS


class Keys:
    """A rank becomes a shard, and everything else goes into the hash. So all ranks of a chunk have
    one hash, and the server evicts them together.

    The hash also covers the chunk's format, which LMCache's keys lack. An engine with bf16 would
    otherwise load what one with fp16 has stored, since the sizes are equal."""

    def __init__(self) -> None:
        self._latest_formats: dict[tuple[str, int, int], _Format] = {}

    def of_objects(self, keys: Iterable[ObjectKey], objects: Iterable[MemoryObj]) -> list[Key]:
        formats = [(tuple(one.get_shapes()), tuple(one.get_dtypes())) for one in objects]
        # A serde flattens what is stored, but lookups still describe the original tensors.
        if any(len(shapes[0]) == 1 for shapes, _ in formats):
            raise Error('Cairn cannot find serialized chunks again: remove this adapter\'s "serde"')
        return [self._name(key, format) for key, format in zip(keys, formats, strict=True)]

    def of_lookup(
        self, keys: Iterable[ObjectKey], groups: Mapping[int, MemoryLayoutDesc]
    ) -> list[Key]:
        formats = {group: (tuple(one.shapes), tuple(one.dtypes)) for group, one in groups.items()}
        return [self._name(key, formats[key.object_group_id]) for key in keys]

    def as_last_used(self, keys: Iterable[ObjectKey]) -> list[Key]:
        """For calls that have no format. LMCache too keeps one for each model and world size."""
        return [self._name(key, None) for key in keys]

    def _name(self, key: ObjectKey, format: _Format | None) -> Key:
        fields = key.identity
        rank, world = _rank_and_world(fields.kv_rank)
        group = fields.model_name, world, fields.object_group_id
        if format:
            self._latest_formats[group] = format
        elif not (format := self._latest_formats.get(group)):
            raise Error(
                f"Cairn cannot name the chunks of {fields.model_name!r} before this LMCache server "
                "has had a request for that model. To delete all chunks, use cairnctl purge."
            )
        seed = _seed(*group, fields.cache_salt, format)
        return 0, rank, hashlib.sha256(seed + fields.chunk_hash).digest()
