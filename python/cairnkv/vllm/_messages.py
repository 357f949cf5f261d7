"""What the scheduler and the workers tell each other, through vLLM."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ..connector import Layout
from ._vllm import kv


class ShardInfo(NamedTuple):
    """Describes a rank's shards of one of vLLM's groups."""

    object_bytes: int
    shards: int = 1  # how many this rank has
    replicas: int = 1  # how many neighbouring ranks have the same bytes
    memory: str = ""  # a digest of how a shard's bytes are arranged
    settings: frozenset[tuple[str, str]] = frozenset()  # those behind that digest, by name
    gpu: str | None = None  # the GPU's generation, where that decides the bytes
    why_unknown: str = ""  # why the group has a shard for each rank, whatever they hold
    is_bf16: bool = False  # whether all its values are


@dataclass
class Handshake(kv.KVConnectorHandshakeMetadata):  # type: ignore[misc]
    shard_infos: dict[int, ShardInfo]  # by vLLM's group; a pipeline stage may lack some
    is_nested: bool  # in another connector, such as MultiConnector


class GroupShards(NamedTuple):
    """Which rank has which shards of one of the layout's groups."""

    engine_group: int
    shards: dict[tuple[int, int], range]  # by pipeline and tensor-parallel rank


class BlockObject(NamedTuple):
    """An object, and the block that holds it on every rank."""

    group: int
    end_token: int
    block: int


@dataclass
class Job:
    id: int  # rises with each load, and with each save
    request_id: str
    chain: list[bytes]
    objects: list[BlockObject]
    tag: int | None = None  # of a save: that of its request's salt


@dataclass
class StepMetadata(kv.KVConnectorMetadata):  # type: ignore[misc]
    loads: list[Job] = field(default_factory=list)
    saves: list[Job] = field(default_factory=list)
    cancelled_loads: list[int] = field(default_factory=list)
    # Sent with every job. No worker can derive these two, since each sees only its own layers.
    layout: Layout | None = None
    group_shards: list[GroupShards] = field(default_factory=list)


class Report(NamedTuple):
    """A rank has stopped using a job's blocks, whether or not the job succeeded."""

    job: int
    request_id: str
    rank: tuple[int, int]


@dataclass
class Reports(kv.KVConnectorWorkerMetadata):  # type: ignore[misc]
    loads: list[Report] = field(default_factory=list)
    saves: list[Report] = field(default_factory=list)
    weights_may_have_changed: bool = False

    def aggregate(self, other: Reports) -> Reports:
        weights_may_have_changed = self.weights_may_have_changed or other.weights_may_have_changed
        return Reports(self.loads + other.loads, self.saves + other.saves, weights_may_have_changed)
