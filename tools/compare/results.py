"""The figures that cairn-compare printed, and the targets that they are held to."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from pathlib import Path

SPEED_UNITS = ("GB/s", "calls/ms", "prefixes", "objects")  # more is better
STALL_MS_MAX = 5


@dataclass(frozen=True)
class Figure:
    work: str
    who: str
    setting: str
    unit: str
    median: float
    least: float
    most: float
    count: int


class Results:
    def __init__(self, path: Path) -> None:
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        self.notes: dict[str, str] = {one["note"]: one["text"] for one in lines if "note" in one}
        self.figures = [Figure(**one) for one in lines if "note" not in one]

    def best(self, work: str, names: tuple[str, ...]) -> Figure | None:
        """The fastest setting of these contenders. For memory it is the worst moment."""
        found = [one for one in self.figures if one.work == work and one.who in names]
        if not found:
            return None
        choose = max if found[0].unit in (*SPEED_UNITS, "MiB") else min
        return choose(found, key=lambda one: one.median)

    def store_sizes(self) -> dict[str, str]:
        """The sizes at which the row stalls ran: as the figures name them, and for people."""
        sizes = (re.fullmatch(r"stall, ((\d+) objects)", one.work) for one in self.figures)
        return {size[1]: f"{int(size[2]):,} objects" for size in sizes if size}

    def contenders(self, work: str) -> list[Figure]:
        """Each one's best, in the order of the run."""
        names = dict.fromkeys(one.who for one in self.figures if one.work == work)
        return [best for name in names if (best := self.best(work, (name,)))]


@dataclass(frozen=True)
class Target:
    title: str
    work: str
    ours: str
    others: tuple[str, ...]
    ratio: float
    is_ceiling: bool = False  # our figure over theirs, at most; otherwise our speed, at least
    is_headline: bool = False
    budget: float | None = None  # a fixed figure, in the unit of ours, in place of `others`

    def other_of(self, results: Results, ours: Figure) -> Figure | None:
        if self.budget is None:
            return results.best(self.work, self.others)
        return Figure(self.work, "budget", "", ours.unit, self.budget, self.budget, self.budget, 1)

    def ratio_of(self, ours: Figure, other: Figure) -> float:
        """To three digits. It is rounded against us, so the printed ratio decides the result."""
        is_direct = self.is_ceiling or ours.unit in SPEED_UNITS
        above, below = (ours, other) if is_direct else (other, ours)
        digits = Context(prec=3, rounding=ROUND_CEILING if self.is_ceiling else ROUND_FLOOR)
        return float(digits.divide(Decimal(str(above.median)), Decimal(str(below.median))))

    def is_met(self, ratio: float) -> bool:
        return ratio <= self.ratio if self.is_ceiling else ratio >= self.ratio


def budget(title: str, work: str, ours: str, most: float) -> Target:
    return Target(title, work, ours, (), 1, is_ceiling=True, budget=most)


UNIX, TCP = "Cairn unix:", "Cairn tcp://"
VALKEY = ("Valkey unix", "Valkey tcp")
EMBEDDED = ("Mooncake in-process",)
TCP_PEERS = ("Valkey tcp", "memcached tcp", "Mooncake tcp")
SERVERS = (*TCP_PEERS, "Valkey unix", "memcached unix")
LIMITS = ("copy", "bare socket")

TARGETS = [
    Target("Restore, `unix:`", "restore", UNIX, ("copy",), 0.85, is_headline=True),
    Target("Restore, `unix:`", "restore", UNIX, VALKEY, 4, is_headline=True),
    Target("Restore, `unix:`", "restore", UNIX, (*EMBEDDED, "Mooncake tcp"), 1, is_headline=True),
    Target("Store, `unix:`", "store", UNIX, ("copy",), 0.75),
    Target("Store, `unix:`", "store", UNIX, VALKEY, 3, is_headline=True),
    Target("Restore, `tcp://`", "restore", TCP, ("bare socket",), 0.9),
    Target("Restore, `tcp://`", "restore", TCP, TCP_PEERS, 1.25, is_headline=True),
    Target("Store, `tcp://`", "store", TCP, ("bare socket",), 0.95),
    Target("Store, `tcp://`", "store", TCP, TCP_PEERS, 1, is_headline=True),
    Target("Restore 64 KiB objects, `unix:`", "small restore", UNIX, SERVERS + EMBEDDED, 2.5),
    Target("Store 64 KiB objects, `unix:`", "small store", UNIX, SERVERS + EMBEDDED, 2.5),
    Target("Lookup, 128K tokens on eight ranks", "lookup", UNIX, VALKEY, 50, is_headline=True),
    Target("`exists` of the same keys", "exists", UNIX, VALKEY, 8),
    Target("Single gets, 32 clients, `unix:`", "gets", UNIX, VALKEY, 1, is_headline=True),
    Target("Single gets, 32 clients, `tcp://`", "gets", TCP, ("Valkey tcp",), 1),
    budget("Store thread for a get, `unix:`", "gets: store thread", UNIX, 5),
    budget("Store thread for a get, `tcp://`", "gets: store thread", TCP, 5),
    Target(
        "Store thread for 1M tokens in chunks", "chunks", "1M tokens", ("128K tokens",), 12, True
    ),
    Target(
        "Lookup p99 beside a `tcp://` restore",
        "beside",
        "lookup p99",
        ("restore",),
        0.05,
        is_ceiling=True,
    ),
    Target("Cold restore from the disk", "disk restore", "Cairn", ("fio",), 0.9, is_headline=True),
    Target("Sustained store to the disk", "disk store", "Cairn", ("fio",), 0.8),
    Target("Disk space at its worst", "disk space", "Cairn", ("live bytes",), 1.05, True),
    Target("Large objects replace tiny ones", "replace", "tiny ones", ("large ones",), 3, True),
    Target("Overload: what engines offer", "overload: rate", "offered", ("the slowed disk",), 7.9),
    Target("Overload: in a hit, one shard", "overload, shards: 1", "in a hit", ("stored",), 0.9),
    Target("Overload: in a hit, two shards", "overload, shards: 2", "in a hit", ("stored",), 0.9),
    Target("Overload: in a hit, eight shards", "overload, shards: 8", "in a hit", ("stored",), 0.9),
    Target("Overload: a hot restore", "overload: restore", "beside plain puts", ("calm",), 3, True),
    Target("Packed: prefixes in the same RAM", "pack: RAM", "packed", ("plain",), 1.3),
    Target("Packed: prefixes on the same disk", "pack: disk", "packed", ("plain",), 1.3),
    Target("Packed: restore, `unix:`", "pack: restore", "packed", ("plain",), 0.8),
    Target("Packed: store, `unix:`", "pack: store", "packed", ("plain",), 0.8),
    Target("Packed: restore, paced `tcp://`", "pack: paced restore", "packed", ("the link",), 1.25),
    Target("Packed: sustained store to the disk", "pack: disk store", "packed", ("fio",), 1.2),
    Target("Start, eight ranks", "start, 8 ranks", "Cairn", ("RocksDB scan",), 2, True),
    Target("Start, one shard", "start, 1 shard", "Cairn", ("RocksDB scan",), 2, True),
    Target("Memory, eight ranks", "memory, 8 ranks", "Cairn", ("allowance",), 1, True),
    Target("Memory, one shard", "memory, 1 shard", "Cairn", ("allowance",), 1, True),
    Target("Restore, `rdma://` (emulation)", "rdma restore", "Cairn", ("ib_write_bw",), 0.8),
    Target("Store, `rdma://` (emulation)", "rdma store", "Cairn", ("ib_read_bw",), 0.8),
]


def targets_of(results: Results) -> Iterator[Target]:
    """The fixed targets, and those of each size at which the row stalls ran."""
    yield from TARGETS
    for size, label in results.store_sizes().items():
        worst = max(results.contenders(f"stall, {size}"), key=lambda one: one.median)
        yield budget(f"Longest stall, {label}", worst.work, worst.who, STALL_MS_MAX)
        memory, pin = f"purge memory, {size}", f"cairnctl pin, {size}"
        yield Target(f"Memory in a purge, {label}", memory, "Cairn", ("allowance",), 1, True)
        yield Target(f"`cairnctl pin` by hash, {label}", pin, "by hash", ("by key",), 3, True)
