"""The connector's part in each worker, which loads and saves its shards in the background."""

from typing import Any

from .. import Error, PagedBuffer, Starter, Statuses, Transfer
from .._buffers import require_reachable
from ..connector import Store, Task
from . import _settings as settings
from ._memory import GroupMemory, find_memory, merge_ranges
from ._messages import GroupShards, Handshake, Job, Report, Reports, StepMetadata
from ._rank_weights import RankWeights
from ._splits import Layers
from ._vllm import Config, Tensor, distributed, kv, log, torch


class _Jobs:
    """The loads, or the saves. Each starts at most once and is reported exactly once."""

    def __init__(self, operation: str) -> None:
        self.operation = operation
        # Jobs arrive in the order of their ids, so one number tells which have been seen.
        self._newest = -1
        self._running: dict[int, tuple[str, Task[bool]]] = {}
        self._ended: list[tuple[int, str, bool]] = []

    def is_new(self, job: Job) -> bool:
        if job.id > self._newest:
            self._newest = job.id
            return True
        if job.id not in self._running:
            log.warning("Cairn ignores a late %s %d of %s", self.operation, job.id, job.request_id)
        return False

    def add(self, job: Job, task: Task[bool]) -> None:
        self._running[job.id] = job.request_id, task

    def skip(self, job: Job, *, succeeded: bool) -> None:
        self._ended.append((job.id, job.request_id, succeeded))

    def cancel(self, job: int) -> None:
        if job in self._running and not self._running[job][1].done():
            self._running[job][1].cancel()

    def cancel_all(self) -> None:
        for job in self._running:
            self.cancel(job)

    def wait(self) -> None:
        for _, task in self._running.values():
            task.wait()

    def take_ended(self) -> list[tuple[int, str, bool]]:
        """Each job's id and request, and whether it succeeded."""
        ended, self._ended = self._ended, []
        for job, (request_id, task) in list(self._running.items()):
            if task.done():
                ended.append((job, request_id, bool(task.result)))
                del self._running[job]
        return ended


class WorkerSide:
    def __init__(
        self, config: Config, cache_config: Any, options: settings.Options, store: Store
    ) -> None:
        self._config, self._cache_config, self._store = config, cache_config, store
        self._shards = options.shards
        self._is_nested = settings.check_parent(config)
        self._rank: tuple[int, int] = (
            distributed.get_pp_group().rank_in_group,
            distributed.get_tp_group().rank_in_group,
        )
        self._memory: dict[int, GroupMemory] = {}
        self._views: dict[str, Tensor] = {}  # keeps the addresses valid
        self._on_gpu = False
        self._loads, self._saves = _Jobs("load"), _Jobs("save")
        self._reports = Reports()
        self._registered: list[int] = []
        self._weights = RankWeights.of_this_worker()
        self._weights.finish_callbacks.append(self.finish_saves)
        if options.shards:
            self._weights.watch_updates()
        self._changes_at_load: dict[int, int] = {}  # by job
        self._sampled: StepMetadata | None = None

    def register(self, views: dict[str, Tensor]) -> None:
        for view in views.values():
            require_reachable(view)
        layers = Layers(self._config, self._weights.models().values())
        self._memory = find_memory(self._config, self._cache_config, views, layers, self._shards)
        self._views = dict(views)
        self._on_gpu = any(view.is_cuda for view in views.values())
        self.register_memory()

    def register_memory(self) -> None:
        if self._registered:
            return
        # For a GPU this also page-locks a local server's pool, before the engine serves.
        for first, end, _ in merge_ranges(self._memory.values()):
            try:
                self._store.client.register(first, end - first)
                self._registered.append(first)
            except Error as error:
                log.warning("Cairn could not register the cache, so it moves slowly: %s", error)

    def release_memory(self) -> None:
        """vLLM is about to unmap the cache. It will map other memory at the same addresses."""
        self._loads.cancel_all()
        self._loads.wait()
        self._saves.wait()
        while self._registered:
            self._store.client.unregister(self._registered.pop())

    def handshake(self) -> Handshake:
        for memory in list(self._memory.values())[:1]:
            self._store.log_transport((memory.ranges[0].first, 1))
        shard_infos = {number: memory.shard_info for number, memory in self._memory.items()}
        return Handshake(shard_infos, self._is_nested)

    def _event(self) -> Any:
        """Transfers wait for the work that this step has queued, on whichever stream."""
        if not self._on_gpu:
            return None
        event = torch.cuda.Event()
        event.record()
        return event

    def _own_part(
        self, job: Job, group_shards: list[GroupShards], *, saving: bool
    ) -> tuple[dict[int, dict[int, PagedBuffer]], list[tuple[int, int, int, int]]]:
        """This rank's buffers by group and shard, and its objects."""
        buffers: dict[int, dict[int, PagedBuffer]] = {}
        objects: list[tuple[int, int, int, int]] = []
        for group, (engine_group, shards) in enumerate(group_shards):
            if memory := self._memory.get(engine_group):
                own = shards[self._rank]
                buffers[group] = dict(zip(own, memory.buffers, strict=True))
                blocks = [block for block in job.objects if block.group == group]
                if saving:  # ranks with the same bytes take turns
                    writers = [rank for rank in shards if shards[rank] == own]
                    turn = (writers.index(self._rank) + job.id) % len(writers)
                    blocks = blocks[turn :: len(writers)]
                objects += ((group, shard, end, block) for _, end, block in blocks for shard in own)
        if saving:  # so that a save that is cut short leaves the start of the prefix
            objects.sort(key=lambda one: one[2])
        return buffers, objects

    def _start(self, jobs: _Jobs, job: Job, metadata: StepMetadata, *, is_allowed: bool) -> None:
        if not jobs.is_new(job):
            return
        if not is_allowed:
            jobs.skip(job, succeeded=False)
            return
        self._store.use(metadata.layout)
        saving = jobs is self._saves
        if not saving:
            self._changes_at_load[job.id] = self._weights.changes
        buffers, objects = self._own_part(job, metadata.group_shards, saving=saving)

        def begin(start: Starter) -> Transfer[Statuses]:
            event = self._event()
            if saving:
                return start.put_blocks(
                    job.chain, buffers, objects, wait=False, tag=job.tag, event=event
                )
            return start.get_blocks(job.chain, buffers, objects, event=event)

        if objects:
            jobs.add(job, self._store.start(jobs.operation, begin, f"request {job.request_id}"))
        else:
            jobs.skip(job, succeeded=True)

    def _has_same_weights(self, metadata: StepMetadata) -> bool:
        """Samples the weights at most once in a step."""
        if metadata is self._sampled:
            return not self._weights.may_have_changed
        self._sampled = metadata
        return self._weights.are_unchanged()

    def start_loads(self, metadata: StepMetadata) -> None:
        for job in metadata.loads:
            self._start(self._loads, job, metadata, is_allowed=self._has_same_weights(metadata))
        for number in metadata.cancelled_loads:
            self._loads.cancel(number)
            self._changes_at_load.pop(number, None)  # so it fails even if it has ended

    def start_saves(self, metadata: StepMetadata) -> None:
        if metadata.saves:
            is_allowed = self._weights.all_ranks_unchanged(self._has_same_weights(metadata))
            for job in metadata.saves:
                self._start(self._saves, job, metadata, is_allowed=is_allowed)

    def finish_saves(self) -> None:
        """Waits for the running saves, each of which has a deadline."""
        self._saves.wait()

    def results(self) -> Any:
        results = kv.KVConnectorTransferResults()
        for job, request_id, succeeded in self._loads.take_ended():
            self._reports.loads.append(Report(job, request_id, self._rank))
            results.finished_recving.add(request_id)
            is_outdated = self._changes_at_load.pop(job, None) != self._weights.changes
            if is_outdated or not succeeded:
                results.failed_recving.add(request_id)
        return results

    def reports(self) -> Reports | None:
        reports, self._reports = self._reports, Reports()
        reports.saves = [Report(job, id, self._rank) for job, id, _ in self._saves.take_ended()]
        reports.weights_may_have_changed = self._weights.may_have_changed
        return (
            reports if reports.loads or reports.saves or reports.weights_may_have_changed else None
        )
