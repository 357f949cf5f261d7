"""LMCache's interface of an L2 adapter. LMCache's threads only queue work and take results."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Mapping
from functools import partial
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
from .. import _lmcache_marks as marks
from .._results import Key
from ..connector import Store
from ._chunk_memory import are_intact, kept_from_reuse
from ._keys import Keys
from ._metrics import exported_counters
from ._settings import layout_for, parse_options
from ._tasks import Deadline, Tasks

# LMCache ends a hold when it has loaded the chunk, which it starts once all its adapters have
# answered. A hold runs out only if LMCache has died, or its unlock did not reach the server.
_HOLD_S = 60

_STORE_FAILED = L2StoreResult(False, 0)

log = init_logger("cairnkv.lmcache")


def _bitmap(count: int, statuses: Statuses) -> Bitmap:
    bitmap, ok = Bitmap(count), Status.OK
    bitmap.batched_set([index for index, status in enumerate(statuses) if status is ok])
    return bitmap


def _with_memory(names: list[Key], objects: list[MemoryObj]) -> list[tuple[Key, tuple[int, int]]]:
    return list(zip(names, ((one.data_ptr, one.get_size()) for one in objects), strict=True))


def _raise_unless_answered(statuses: Statuses) -> None:
    """A cluster reports an absent member in the statuses of its keys."""
    if unanswered := set(statuses) - {Status.OK, Status.MISS}:
        count, first = sum(map(statuses.count, unanswered)), min(unanswered)
        raise Error(f"{count} of {len(statuses)} keys: {first}", first)


class CairnAdapter(L2AdapterInterface):  # type: ignore[misc]
    """LMCache's `plugin` type makes it from `adapter_params`.

    It reports no stored keys to LMCache's accounting, which would never hear of their eviction."""

    def __init__(
        self, params: Mapping[str, Any], l1_memory_desc: L1MemoryDesc | None = None
    ) -> None:
        super().__init__()
        self._options = parse_options(params)
        self._keys = Keys(self._options)
        with contextlib.ExitStack() as resources:
            self._store = Store(self._options, log, exported_counters(), engine="lmcache")
            resources.callback(self._store.close)
            self._store.start_with(layout_for(self._options))
            if l1_memory_desc:
                self._register(l1_memory_desc)
            self._stores: Tasks[L2StoreResult] = Tasks("store", log)
            self._lookups: Tasks[Bitmap] = Tasks("lookup", log)
            self._loads: Tasks[Bitmap] = Tasks("load", log)
            for tasks in self._stores, self._lookups, self._loads:
                resources.callback(tasks.close)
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
        return {"is_healthy": True, "type": "cairn", "data_path": self._store.client.data_path}

    def get_store_event_fd(self) -> int:
        return self._stores.fd

    def submit_store_task(self, keys: list[ObjectKey], objects: list[MemoryObj]) -> int:
        save = partial(self._save, keys, objects, Deadline(self._options.transfer_timeout))
        return self._stores.submit(save, _STORE_FAILED)

    def pop_completed_store_tasks(self) -> dict[int, L2StoreResult]:
        return self._stores.take_all()

    def _save(
        self, keys: list[ObjectKey], objects: list[MemoryObj], deadline: Deadline
    ) -> L2StoreResult:
        with self._store.attempt("save") as attempt:
            chunks = _with_memory(self._keys.of_objects(keys, objects), objects)
            by_salt = collections.defaultdict(list)
            for key, chunk in zip(keys, chunks, strict=True):
                by_salt[key.model_name, key.cache_salt].append(chunk)
            moved_bytes = 0
            for (model, salt), of_salt in by_salt.items():
                statuses = self._store.cache.put_keys(
                    of_salt,
                    wait=False,
                    tag=marks.tag_of(model, salt),
                    are_intact=partial(are_intact, objects),
                    timeout=deadline.left(),
                )
                attempt.check(statuses)
                moved_bytes += statuses.moved_bytes
            return L2StoreResult(True, moved_bytes)
        return _STORE_FAILED

    def get_lookup_and_lock_event_fd(self) -> int:
        return self._lookups.fd

    def submit_lookup_and_lock_task(
        self, keys: list[ObjectKey], group_layout_descs: dict[int, MemoryLayoutDesc]
    ) -> int:
        deadline = Deadline(self._options.lookup_timeout)
        lookup = partial(self._look_up, keys, group_layout_descs, deadline)
        return self._lookups.submit(lookup, Bitmap(len(keys)))

    def query_lookup_and_lock_result(self, task_id: int) -> Bitmap | None:
        return self._lookups.take(task_id)

    def _look_up(
        self, keys: list[ObjectKey], groups: dict[int, MemoryLayoutDesc], deadline: Deadline
    ) -> Bitmap:
        statuses = Statuses()
        with self._store.attempt("lookup") as attempt:
            names = self._keys.of_lookup(keys, groups)
            statuses = self._store.cache.exists(names, hold=_HOLD_S, timeout=deadline.left())
            _raise_unless_answered(statuses)
            attempt.count_lookup(is_hit=Status.OK in statuses)
        return _bitmap(len(keys), statuses)

    def submit_unlock(self, keys: list[ObjectKey]) -> None:
        self._lookups.run(partial(self._release, keys, Deadline(self._options.lookup_timeout)))

    def _release(self, keys: list[ObjectKey], deadline: Deadline) -> None:
        with contextlib.suppress(Error):  # the holds then run out
            self._store.cache.release(self._keys.as_last_used(keys), timeout=deadline.left())

    def get_load_event_fd(self) -> int:
        return self._loads.fd

    def submit_load_task(self, keys: list[ObjectKey], objects: list[MemoryObj]) -> int:
        load = partial(self._load, keys, objects, Deadline(self._options.transfer_timeout))
        return self._loads.submit(load, Bitmap(len(keys)))

    def query_load_result(self, task_id: int) -> Bitmap | None:
        return self._loads.take(task_id)

    def _load(self, keys: list[ObjectKey], objects: list[MemoryObj], deadline: Deadline) -> Bitmap:
        statuses = Statuses()
        with self._store.attempt("load") as attempt, kept_from_reuse(objects):
            chunks = _with_memory(self._keys.of_objects(keys, objects), objects)
            statuses = self._store.cache.get_keys(chunks, timeout=deadline.left())
            attempt.check(statuses)
        return _bitmap(len(keys), statuses)

    def delete(self, keys: list[ObjectKey]) -> None:
        """Blocks, and raises `Error` if a chunk may remain. LMCache's HTTP API calls it, on a
        thread of its own."""
        _raise_unless_answered(self._store.cache.delete(self._keys.as_last_used(keys)))
