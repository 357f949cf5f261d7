"""Turns vLLM's cache groups into a layout."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..connector import Layout
from . import _identity as identity
from ._messages import GroupShards, Handshake, ShardInfo

# By exact name, since a subclass has rules of its own.
_KINDS = {
    "FullAttentionManager": "attention",
    "MambaManager": "recurrent",
    "SlidingWindowManager": "window",
    "DFlashSlidingWindowManager": "draft_window",
    "ChunkedLocalAttentionManager": "chunked",
}


@dataclass(frozen=True)
class Group:
    """One of vLLM's cache groups. A `draft_window` is a window that ends at the request's last
    token, and not at the end of the hit."""

    engine_group: int
    kind: str
    block_tokens: int
    span_tokens: int  # of the window or chunk
    extra_tokens: int  # before the window, which some drafts read again
    lookahead: bool

    @classmethod
    def of(cls, number: int, manager: Any) -> Group:
        name = type(manager).__name__
        if name not in _KINDS:
            raise ValueError(f"Cairn cannot resume this model: its cache has a {name}")
        kind = _KINDS[name]
        rules = getattr(getattr(manager, "manager_config", None), "params", None)
        rules = rules or manager.kv_cache_spec  # before vLLM 0.35
        span = {"attention": 0, "recurrent": 0}.get(kind)
        if span is None:
            span = rules.attention_chunk_size if kind == "chunked" else rules.sliding_window
        return cls(
            engine_group=number,
            kind=kind,
            block_tokens=manager.block_size,
            span_tokens=span,
            extra_tokens=getattr(rules, "extra_retained_tokens", 0),
            lookahead=kind in ("attention", "window") and getattr(manager, "use_eagle", False),
        )

    def first_block(self, hit_tokens: int, request_tokens: int) -> int:
        """The first block that a request reads after resuming."""
        reach = self.span_tokens - 1 + self.extra_tokens
        if self.kind == "recurrent":
            start = hit_tokens - 1
        elif self.kind == "window":
            start = hit_tokens - reach
        elif self.kind == "draft_window":
            start = request_tokens - reach
        elif self.kind == "chunked":
            start = hit_tokens - hit_tokens % self.span_tokens
        else:
            start = 0
        return max(start, 0) // self.block_tokens

    def description(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"kind": self.kind, "block_tokens": self.block_tokens}
        if self.kind == "window":
            fields["window_tokens"] = self.span_tokens + self.extra_tokens
        elif self.kind == "draft_window":
            # The hit rule asks nothing of this window. The lookup checks its blocks by itself.
            fields |= {"kind": "window", "window_tokens": 1}
        elif self.kind == "chunked":
            fields["chunk_tokens"] = self.span_tokens
        return fields | ({"lookahead": True} if self.lookahead else {})


class Geometry:
    """The layout's groups, and where their shards are."""

    def __init__(
        self, cache_config: Any, manager: Any, ranks: Mapping[tuple[int, int], Handshake]
    ) -> None:
        managers = manager.coordinator.single_type_managers
        self.groups = [Group.of(n, managers[n]) for n in cache_config.prefix_cacheable_group_ids]
        if not self.groups:
            raise ValueError("Cairn cannot resume this model: it has no cache of prefixes")
        self.unit_tokens: int = cache_config.hash_block_size
        self.align_tokens: int = cache_config.cache_hit_alignment_tokens
        self.ranks = frozenset(ranks)
        self.block_tokens = math.lcm(*(group.block_tokens for group in self.groups))
        self.group_shards: list[GroupShards] = []
        self.are_bf16: list[bool] = []  # by group
        self._sizes: dict[tuple[int, int], int] = {}
        self._shard_infos: list[ShardInfo] = []
        for number, group in enumerate(self.groups):
            infos = {
                rank: handshake.shard_infos[group.engine_group]
                for rank, handshake in sorted(ranks.items())
                if group.engine_group in handshake.shard_infos
            }
            shards = self._number_shards(number, infos)
            self.group_shards.append(GroupShards(group.engine_group, shards))
            self.are_bf16.append(all(info.is_bf16 for info in infos.values()))

    def _number_shards(
        self, group: int, infos: dict[tuple[int, int], ShardInfo]
    ) -> dict[tuple[int, int], range]:
        shards, own, before = {}, range(0), None
        for rank, info in infos.items():
            # Ranks with the same head still differ if, for example, each has a scale of its own.
            if rank[1] % info.replicas == 0 or info != before:
                own = range(own.stop, own.stop + info.shards)
                self._sizes |= {(group, shard): info.object_bytes for shard in own}
                self._shard_infos += [info] * info.shards
            shards[rank], before = own, info
        return shards

    def shard_count(self, group: int) -> int:
        return max(own.stop for own in self.group_shards[group].shards.values())

    @property
    def why_unknown(self) -> str:
        """Why some group has a shard for each rank, whatever the ranks hold. It may be empty."""
        return next(filter(None, (info.why_unknown for info in self._shard_infos)), "")

    def has(self, *kinds: str) -> bool:
        return any(group.kind in kinds for group in self.groups)

    def layout(self, name: str, fields: dict[str, Any]) -> Layout:
        gpus = [shard_info.gpu for shard_info in self._shard_infos if shard_info.gpu]
        settings = sorted({setting for info in self._shard_infos for setting in info.settings})
        ranks = 1 + max(rank for _, rank in self.ranks)
        of_workers = {
            "memory": identity.digest([shard_info.memory for shard_info in self._shard_infos]),
            **{
                setting: " ".join(value for _, value in values)
                for setting, values in itertools.groupby(settings, key=lambda pair: pair[0])
            },
            "gpu": gpus[0] if len(set(gpus)) == 1 else gpus or None,
            "tensor_parallel_size": ranks if self.why_unknown else None,
        }
        description = {
            "name": name,
            "identity": fields | of_workers,
            "unit_tokens": self.unit_tokens,
            "align_tokens": self.align_tokens,
            "groups": [
                group.description() | {"shards": self.shard_count(number)}
                for number, group in enumerate(self.groups)
            ],
        }
        return Layout(description, self._sizes)
