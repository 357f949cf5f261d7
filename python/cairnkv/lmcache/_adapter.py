"""LMCache's interface of an L2 adapter. LMCache's threads only queue work and take results."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from lmcache.lmcache_native import Bitmap
from lmcache.logging import init_logger
from lmcache.v1.distributed.api import (
    MemoryLayoutDesc,
    MemoryResidency,
    MemorySegment,
    MemoryTags,
    ObjectKey,
)
from lmcache.v1.distributed.internal_api import L1MemoryDesc, L2StoreResult
from lmcache.v1.distributed.l2_adapters.base import L2AdapterInterface
from lmcache.v1.memory_management import MemoryObj

from .. import Error, Status, Statuses
from .._results import Key
from ..connector import Store
from ._keys import Keys
from ._metrics import exported_counters
from ._settings import layout_for, parse_options
from ._staging import Staging, batches
from ._tasks import Results, TaskThread

# LMCache ends a hold when it has loaded the chunk, which it starts once all its adapters have
# answered. A hold runs out only if LMCache has died, or its unlock did not reach the server.
_HOLD_S = 60

_STORE_FAILED = L2StoreResult(False, 0)

log = init_logger("cairnkv.lmcache")


def _bitmap(count: int, statuses: Iterable[Status] = ()) -> Bitmap:
    bitmap = Bitmap(count)
    for index, status in enumerate(statuses):
        if status:
            bitmap.set(index)
    return bitmap


def _with_memory(names: list[Key], objects: list[MemoryObj]) -> list[tuple[Key, tuple[int, int]]]:
    return list(zip(names, ((one.data_ptr, one.get_size()) for one in objects), strict=True))


def _raise_unless_answered(statuses: Statuses) -> None:
    """A cluster reports an absent member in the statuses of its keys."""
    if unanswered := [status for status in statuses if status not in (Status.OK, Status.MISS)]:
        raise Error(f"{len(unanswered)} of {len(statuses)} keys: {unanswered[0]}", unanswered[0])


class CairnAdapter(L2AdapterInterface):  # type: ignore[misc]
    """LMCache's `plugin` type makes it from `adapter_params`.

    It reports no stored keys to LMCache's accounting, which would never hear of their eviction."""

    def __init__(
        self, params: Mapping[str, Any], l1_memory_desc: L1MemoryDesc | None = None
    ) -> None:
        super().__init__()
        options = parse_options(params)
        self._lookup_timeout = options.lookup_timeout
        self._keys = Keys()
        self._staging = Staging()
        with contextlib.ExitStack() as resources:
            self._store = Store(options, log, exported_counters())
            resources.callback(self._store.close)
            self._store.start_with(layout_for(options))
            if l1_memory_desc:
                self._register(l1_memory_desc)
            self._stores: Results[L2StoreResult] = Results()
            self._lookups: Results[Bitmap] = Results()
            self._loads: Results[Bitmap] = Results()
            self._thread = TaskThread(log)
            for resource in self._stores, self._lookups, self._loads, self._thread:
                resources.callback(resource.close)
            self._resources = resources.pop_all()

    def _register(self, memory: L1MemoryDesc) -> None:
        if memory.stable_registration_size:
            try:
                self._store.client.register(memory.ptr, memory.stable_registration_size)
            except Error as error:
                log.warning("Cairn cannot register LMCache's L1, which slows RDMA: %s", error)
        self._store.log_transport((memory.ptr, memory.size))

    def close(self) -> None:
        """Finishes the running tasks first, so that a clean stop loses no store."""
        self._resources.close()

    def get_memory_tags(self) -> MemoryTags:
        return MemoryTags(MemorySegment.STORAGE, MemoryResidency.REMOTE)

    def report_status(self) -> dict[str, Any]:
        """LMCache stays healthy without Cairn's server, whose absence costs only misses."""
        return {
            "is_healthy": self._thread.is_alive(),
            "type": "cairn",
            "data_path": self._store.client.data_path,
        }

    def get_store_event_fd(self) -> int:
        return self._stores.fd

    def submit_store_task(self, keys: list[ObjectKey], objects: list[MemoryObj]) -> int:
        return self._thread.submit(self._save(keys, objects), self._stores, _STORE_FAILED)

    def pop_completed_store_tasks(self) -> dict[int, L2StoreResult]:
        return self._stores.take_all()

    async def _save(self, keys: list[ObjectKey], objects: list[MemoryObj]) -> L2StoreResult:
        with self._store.attempt("save") as attempt:
            names = self._keys.of_objects(keys, objects)
            moved_bytes = 0
            for batch in batches(list(zip(names, objects, strict=True))):
                async with self._staging.lock:
                    copies = await self._staging.copy(batch)
                    statuses = await self._store.cache.start().put_keys(copies, wait=False)
                attempt.check(statuses)
                moved_bytes += statuses.moved_bytes
            return L2StoreResult(True, moved_bytes)
        return _STORE_FAILED

    def get_lookup_and_lock_event_fd(self) -> int:
        return self._lookups.fd

    def submit_lookup_and_lock_task(
        self, keys: list[ObjectKey], group_layout_descs: dict[int, MemoryLayoutDesc]
    ) -> int:
        lookup = self._look_up(keys, group_layout_descs)
        return self._thread.submit(lookup, self._lookups, _bitmap(len(keys)))

    def query_lookup_and_lock_result(self, task_id: int) -> Bitmap | None:
        return self._lookups.take(task_id)

    async def _look_up(self, keys: list[ObjectKey], groups: dict[int, MemoryLayoutDesc]) -> Bitmap:
        statuses = Statuses()
        with self._store.attempt("lookup") as attempt:
            statuses = await self._store.cache.start().exists(
                self._keys.of_lookup(keys, groups), hold=_HOLD_S, timeout=self._lookup_timeout
            )
            _raise_unless_answered(statuses)
            attempt.count_lookup(is_hit=any(statuses))
        return _bitmap(len(keys), statuses)

    def submit_unlock(self, keys: list[ObjectKey]) -> None:
        self._thread.run(self._release(keys))

    async def _release(self, keys: list[ObjectKey]) -> None:
        with contextlib.suppress(Error):  # the holds then run out
            await self._store.cache.start().release(self._keys.as_last_used(keys))

    def get_load_event_fd(self) -> int:
        return self._loads.fd

    def submit_load_task(self, keys: list[ObjectKey], objects: list[MemoryObj]) -> int:
        return self._thread.submit(self._load(keys, objects), self._loads, _bitmap(len(keys)))

    def query_load_result(self, task_id: int) -> Bitmap | None:
        return self._loads.take(task_id)

    async def _load(self, keys: list[ObjectKey], objects: list[MemoryObj]) -> Bitmap:
        statuses = Statuses()
        with self._store.attempt("load") as attempt:
            names = self._keys.of_objects(keys, objects)
            statuses = await self._store.cache.start().get_keys(_with_memory(names, objects))
            attempt.check(statuses)
        return _bitmap(len(keys), statuses)

    def delete(self, keys: list[ObjectKey]) -> None:
        """Blocks, and raises `Error` if a chunk may remain. LMCache's HTTP API calls it, on a
        thread of its own."""
        _raise_unless_answered(self._store.cache.delete(self._keys.as_last_used(keys)))
