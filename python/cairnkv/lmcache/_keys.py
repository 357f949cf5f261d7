"""Turns LMCache's keys into Cairn's. If this mapping changes, all that is stored misses."""

from __future__ import annotations

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from .._results import Key
from .._status import Error
from ._settings import RANKS_MAX, Options, require_known_engine

if TYPE_CHECKING:
    from lmcache.v1.distributed.api import MemoryLayoutDesc, ObjectKey, ObjectKeyIdentity
    from lmcache.v1.memory_management import MemoryObj

# `kv_rank` has four bytes: the world's size, the rank, the node's size, and the rank in the node.
_RANK_SHIFT = 16
_BOTH_RANKS = 1 << _RANK_SHIFT | 1
_SUFFIX_BYTES = 16

# The shapes and dtypes of a chunk's tensors.
_Format: TypeAlias = tuple[tuple[Any, ...], tuple[Any, ...]]


@functools.lru_cache(maxsize=4096)
def _suffix(model: str, world: int, group: int, salt: str, format: _Format) -> bytes:
    shapes, dtypes = format
    fields = [model, world, group, salt, list(map(list, shapes)), list(map(str, dtypes))]
    return hashlib.sha256(json.dumps(fields).encode()).digest()[:_SUFFIX_BYTES]


def _rank_and_world(kv_rank: int) -> tuple[int, int]:
    """The second number is the same for all ranks of an engine, and the two determine `kv_rank`."""
    rank = (kv_rank >> _RANK_SHIFT) % RANKS_MAX
    return rank, kv_rank - rank * _BOTH_RANKS


class Keys:
    """A rank becomes a shard. The hash is the chunk's own, followed by a digest of the key's other
    fields. So all ranks of a chunk have one hash, and the server evicts them together.

    The digest also covers the chunk's format, which LMCache's keys lack. An engine with bf16 would
    otherwise load what one with fp16 has stored, since the sizes are equal."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._latest_formats: dict[tuple[str, int, int], _Format] = {}

    def of_objects(self, keys: Iterable[ObjectKey], objects: Iterable[MemoryObj]) -> list[Key]:
        names: list[Key] = []
        for key, one in zip(keys, objects, strict=True):
            shapes = tuple(one.get_shapes())
            # A serde flattens what is stored, but lookups still describe the original tensors.
            if len(shapes[0]) == 1:
                raise Error(
                    'Cairn cannot find serialized chunks again: remove this adapter\'s "serde"'
                )
            rank, suffix = self._rank_and_suffix(key.identity, (shapes, tuple(one.get_dtypes())))
            names.append((0, rank, key.identity.chunk_hash + suffix))
        return names

    def of_lookup(
        self, keys: Iterable[ObjectKey], groups: Mapping[int, MemoryLayoutDesc]
    ) -> list[Key]:
        formats = {group: (tuple(one.shapes), tuple(one.dtypes)) for group, one in groups.items()}
        return self._names(keys, formats.__getitem__)

    def as_last_used(self, keys: Iterable[ObjectKey]) -> list[Key]:
        """For calls that have no format. LMCache too keeps one for each model and world size."""
        return self._names(keys, lambda group: None)

    def _names(
        self, keys: Iterable[ObjectKey], format_of: Callable[[int], _Format | None]
    ) -> list[Key]:
        """This loop is much of a lookup's time, so it works out each rank's suffix only once."""
        names: list[Key] = []
        known: dict[tuple[int, int, str, str], tuple[int, bytes]] = {}
        for key in keys:
            fields = key.identity
            rest = fields.kv_rank, fields.object_group_id, fields.model_name, fields.cache_salt
            if not (found := known.get(rest)):
                format = format_of(fields.object_group_id)
                found = known[rest] = self._rank_and_suffix(fields, format)
            names.append((0, found[0], fields.chunk_hash + found[1]))
        return names

    def _rank_and_suffix(
        self, fields: ObjectKeyIdentity, format: _Format | None
    ) -> tuple[int, bytes]:
        require_known_engine(self._options, fields.model_name)
        rank, world = _rank_and_world(fields.kv_rank)
        group = fields.model_name, world, fields.object_group_id
        if format:
            self._latest_formats[group] = format
        elif not (format := self._latest_formats.get(group)):
            raise Error(
                f"Cairn cannot name the chunks of {fields.model_name!r} before this LMCache server "
                "has had a request for that model. To delete all chunks, use cairnctl purge."
            )
        return rank, _suffix(*group, fields.cache_salt, format)
