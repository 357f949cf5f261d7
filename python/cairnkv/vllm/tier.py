"""Cairn as the secondary tier of vLLM's OffloadingConnector. See docs/vllm-tier.md.

It runs in the scheduler's process, and moves rows between Cairn and vLLM's CPU tier. vLLM calls it
under one lock. Only `drain_jobs` and `shutdown` wait for the server.
"""

import contextlib
import dataclasses
import time
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

import cairnkv_vllm_plugin as plugin

from .. import Error, Hit, PagedBuffer, Starter, Statuses, Transfer, connector, salt_tag
from ..connector import Steps, Task
from . import _settings as settings
from ._adapters import EngineAdapters, RequestAdapter, chain_for
from ._metrics import BUCKETS_S, METRICS, MeteredStore
from ._starting_weights import StartingWeights, ways_to_change_weights
from ._tier_layout import TIER_ADVICE, layout_of
from ._vllm import RELEASE, Request, log, relying_on, torch

if RELEASE in ("0.33", "0.34", "0.35"):
    raise ImportError(
        f"Cairn's offloading tier needs vLLM 0.36, and this is vLLM {RELEASE}. Upgrade vLLM, or "
        'use "kv_connector": "CairnConnector", which works with this release.'
    )

offload: Any = import_module("vllm.v1.kv_offload.base")
tiering: Any = import_module("vllm.v1.kv_offload.tiering.base")
stats: Any = import_module("vllm.distributed.kv_transfer.kv_connector.v1.offloading.metrics")

Context: TypeAlias = Any  # ReqContext
Job: TypeAlias = Any  # TransferJob


def _note_requests(executor: Any, requests: dict[str, Request]) -> None:
    """vLLM gives a tier only a request's context, which lacks the adapter, the salt and the hashes
    within a chunk. Its connector gets the request, and the executor is about to get the connector.
    """
    take_connector = executor.init_kv_output_aggregator

    def watch_connector(offloading: Any) -> None:
        take_request = offloading.on_new_request

        def note_request(request: Request) -> None:
            requests[request.request_id] = request
            take_request(request)

        offloading.on_new_request = note_request
        take_connector(offloading)

    executor.init_kv_output_aggregator = watch_connector


def _has_changed(adapter: RequestAdapter | None) -> bool:
    return bool(adapter and adapter.has_changed)


@dataclasses.dataclass
class _Lookup:
    """vLLM asks for one key at a time. One lookup in Cairn answers for all of a request's keys."""

    adapter: RequestAdapter | None
    task: Task[Hit] | None = None  # from when the adapter is known; its result is None if it fails
    keys: set[bytes] = dataclasses.field(default_factory=set)  # those of the hit
    # Set only between steps. vLLM takes an answer that arrives amid its questions for a miss.
    is_answered: bool = False


class _Transfer(NamedTuple):
    job: Job
    task: Task[bool]
    adapter: RequestAdapter | None  # of a load


class _DelayedSave(NamedTuple):
    """Waits until it is known which weights of its adapter the steps up to `step` ran on."""

    step: int
    job: Job
    request: Request


class CairnTier(tiering.SecondaryTierManager):  # type: ignore[misc]
    medium = offload.Medium.STORAGE

    def __init__(
        self,
        offloading_spec: Any,
        parent_ctx: Any,
        tier_type: str,
        backpressure_detector: Any = None,
        access_mode: Any = None,
        locality: str | None = None,
        **given: Any,
    ) -> None:
        super().__init__(offloading_spec, parent_ctx, tier_type, backpressure_detector, access_mode)
        self.locality = offload.Locality(locality) if locality else None
        options = settings.Options(**dataclasses.asdict(connector.Options.parse(given)))
        executor, offloading = plugin.find("executor"), offloading_spec.config
        config = executor.vllm_config
        settings.check_for_tier(config, options, ways_to_change_weights(config))
        layout = layout_of(executor, offloading, self.block_size_bytes, options)
        self._adapters = EngineAdapters.of_this_engine()
        self._weights = StartingWeights(executor)
        self._requests: dict[str, Request] = {}
        with relying_on("way to pass on its requests"):
            _note_requests(executor, self._requests)
        self._takes_forks = config.cache_config.prefix_cache_retention_interval is not None and any(
            group["kind"] != "attention" for group in layout.description["groups"]
        )
        self._lookup_timeout = options.lookup_timeout
        self._reserved_tokens = max(1, config.num_hash_lookahead_tokens)
        self._unit_tokens: int = offloading.cache.tokens_per_hash
        self._engine_groups: list[int] = [group.group_id for group in offloading.groups]
        self._lookups: dict[str, _Lookup] = {}  # by request, until it is scheduled
        self._dropped: list[Task[Hit]] = []  # lookups whose hold is still to be released
        self._transfers: list[_Transfer] = []
        self._delayed: list[_DelayedSave] = []
        self._results: list[Any] = []  # of the jobs that needed no transfer

        rows, row_bytes = parent_ctx.kv_view, self.block_size_bytes
        address = torch.frombuffer(rows, dtype=torch.uint8).data_ptr()
        buffer = PagedBuffer([(address, row_bytes, row_bytes)], len(rows))
        self._buffers = dict.fromkeys(range(len(self._engine_groups)), buffer)
        self._store = MeteredStore(options)
        self._store.start_with(layout, TIER_ADVICE)
        try:
            self._store.client.register(address, rows.nbytes)
        except Error as error:
            log.warning("Cairn could not register the CPU tier, so it moves slowly: %s", error)
        self._store.log_transport((address, 1))

    def _served_request(self, context: Context) -> Request | None:
        """None if Cairn cannot tell which weights the request runs on."""
        request = self._requests.get(context.req_id)
        if request is None or (request.lora_request and not self._adapters):
            return None
        return request if self._weights.are_in_use else None

    # Lookups

    def on_new_request(self, req_context: Context) -> Any:
        """Asks also for the chunks that the CPU tier has already, since Cairn may have lost or
        never got them. A put of a stored object moves no bytes."""
        return tiering.SecondaryTierRequestContext(policy=offload.OffloadPolicy.REQUEST_LEVEL)

    def lookup(self, key: bytes, req_context: Context) -> Any:
        if (request := self._served_request(req_context)) is None:
            return offload.LookupResult.MISS
        adapters, adapter = self._adapters, request.lora_request
        if (lookup := self._lookups.get(request.request_id)) is None:
            lookup = _Lookup(adapters.follow(adapter) if adapters and adapter else None)
            self._lookups[request.request_id] = lookup
        if lookup.task is None:
            if adapters and lookup.adapter and not adapters.is_ready(lookup.adapter):
                return offload.LookupResult.RETRY
            lookup.task = Task(self._look_up(request, lookup))
        if not lookup.is_answered:
            return offload.LookupResult.RETRY
        if lookup.task.result:
            self._snapshot_at_fork(request, lookup.task.result)
        return offload.LookupResult.HIT if key in lookup.keys else offload.LookupResult.MISS

    def _snapshot_at_fork(self, request: Request, hit: Hit) -> None:
        """vLLM asks for such a snapshot by itself only if the CPU tier has the blocks before it."""
        if self._takes_forks and hit.attention_tokens > hit.tokens:
            fork = max(request.shared_prefix_boundary, hit.attention_tokens)
            request.shared_prefix_boundary = fork

    def _look_up(self, request: Request, lookup: _Lookup) -> Steps[Any]:
        digest = lookup.adapter.digest if lookup.adapter else None
        if lookup.adapter and not digest:
            return None
        hashes, limit = list(request.block_hashes), request.num_tokens - self._reserved_tokens
        chain = chain_for(digest, hashes)
        with self._store.attempt("lookup") as attempt:
            start = self._store.cache.start()
            transfer = start.lookup(
                chain, limit, request_id=request.request_id, timeout=self._lookup_timeout
            )
            yield transfer
            hit = transfer.result()
            attempt.count_lookup(is_hit=hit.tokens > 0)
            for group, _, end in hit.objects:
                # For a hit within a block, vLLM wants the tail and not the whole block.
                end_hash = hashes[min(end, hit.tokens) // self._unit_tokens - 1]
                lookup.keys.add(offload.make_offload_key(end_hash, self._engine_groups[group]))
            return hit
        return None

    def _drop_lookups(self, request_ids: Iterable[str]) -> None:
        lookups = [self._lookups.pop(id) for id in request_ids if id in self._lookups]
        self._dropped += (lookup.task for lookup in lookups if lookup.task)
        dropped, self._dropped = self._dropped, []
        for task in dropped:
            if not task.done():
                self._dropped.append(task)
            elif task.result and task.result.hold:
                with contextlib.suppress(Error):  # the hold then expires
                    self._store.cache.start().release_hold(task.result.hold)

    def on_schedule_end(self, context: Any) -> None:
        self._drop_lookups([*context.new_req_ids, *context.preempted_req_ids])
        self._drop_lookups([id for id, one in self._lookups.items() if _has_changed(one.adapter)])
        for lookup in self._lookups.values():
            lookup.is_answered = bool(lookup.task and lookup.task.done())

    def on_request_finished(self, req_context: Context) -> None:
        self._drop_lookups([req_context.req_id])
        self._requests.pop(req_context.req_id, None)

    def has_pending_work(self) -> bool:
        return bool(self._dropped)

    # Transfers

    def submit_store(self, job_metadata: Job) -> None:
        if (request := self._served_request(job_metadata.req_context)) is None:
            self._fail(job_metadata)
        elif self._adapters and request.lora_request:
            self._delayed.append(_DelayedSave(self._adapters.steps, job_metadata, request))
        else:
            self._submit(job_metadata, request, None)

    def _submit_checked_saves(self) -> None:
        """Any request may have computed a chunk of the CPU tier. So nothing more is saved for an
        adapter's name and path, once they have stood for two sets of weights."""
        while (
            self._adapters and self._delayed and self._adapters.has_checked(self._delayed[0].step)
        ):
            _, job, request = self._delayed.pop(0)
            if digest := self._adapters.digest_in_cache(request.lora_request):
                self._submit(job, request, digest)
            else:
                self._fail(job)

    def submit_load(self, job_metadata: Job) -> None:
        if job_metadata.materialize() and job_metadata.keys:
            request = self._requests[job_metadata.req_context.req_id]
            adapter = self._lookups[request.request_id].adapter
            self._submit(job_metadata, request, adapter.digest if adapter else None, adapter)
        else:  # the CPU tier has no room, or has got the chunks meanwhile
            self._results.append(tiering.JobResult(job_metadata.job_id, success=True))

    def _objects(self, job: Job, hashes: Sequence[bytes]) -> list[tuple[int, int, int, int]] | None:
        """None if a key is not in the chain, as after a streamed request has changed its tokens."""
        objects = []
        for key, row in zip(job.keys, job.chunk_ids.tolist(), strict=True):
            end = job.req_context.get_offload_key_position(key) or 0
            index = end // self._unit_tokens - 1
            if hashes[index : index + 1] != [offload.get_offload_block_hash(key)]:
                return None
            group = self._engine_groups.index(offload.get_offload_group_idx(key))
            objects.append((group, 0, end, row))
        # In this order, a save that is cut short leaves the start of the prefix.
        return sorted(objects, key=lambda one: one[2])

    def _fail(self, job: Job) -> None:
        self._results.append(self._result(job, succeeded=False))

    def _submit(
        self, job: Job, request: Request, digest: str | None, adapter: RequestAdapter | None = None
    ) -> None:
        """`digest` is that of the request's adapter, if it has one."""
        hashes = request.block_hashes
        objects = self._objects(job, hashes) if self._weights.are_in_use else None
        if objects is None:
            self._fail(job)
            return
        chain, tag = chain_for(digest, hashes), salt_tag(request.cache_salt or None)

        def begin(start: Starter) -> Transfer[Statuses]:
            if job.is_promotion:
                return start.get_blocks(chain, self._buffers, objects)
            return start.put_blocks(chain, self._buffers, objects, wait=False, tag=tag)

        operation = "load" if job.is_promotion else "save"
        task = self._store.start(operation, begin, f"request {job.req_context.req_id}")
        self._transfers.append(_Transfer(job, task, adapter))

    def _result(self, job: Job, *, succeeded: bool) -> Any:
        if job.is_promotion and not (succeeded and self._weights.are_in_use):
            # vLLM would ask for the same load again for as long as its keys hit.
            if lookup := self._lookups.get(job.req_context.req_id):
                lookup.keys.clear()
            succeeded = False
        seconds = time.monotonic() - job.submit_time
        return tiering.JobResult(job.job_id, success=succeeded, transfer_time=seconds)

    def get_finished_jobs(self) -> list[Any]:
        self._submit_checked_saves()
        results, self._results = self._results, []
        transfers, self._transfers = self._transfers, []
        for transfer in transfers:
            if transfer.task.done():
                succeeded = bool(transfer.task.result) and not _has_changed(transfer.adapter)
                results.append(self._result(transfer.job, succeeded=succeeded))
            else:
                self._transfers.append(transfer)
        return results

    def drain_jobs(self) -> None:
        """vLLM calls this at a reset, which deletes nothing. Each transfer has a deadline."""
        self._submit_checked_saves()
        while self._delayed:
            self._fail(self._delayed.pop().job)
        for transfer in self._transfers:
            transfer.task.wait()

    def shutdown(self) -> None:
        self.drain_jobs()
        self._store.close()

    # Metrics

    @classmethod
    def build_metric_definitions(cls, extra_config: dict[str, Any]) -> dict[str, Any]:
        definitions = {}
        for name, metric in METRICS.items():
            make = getattr(offload, f"Offloading{metric.kind.title()}Metadata")
            buckets = {"buckets": BUCKETS_S} if metric.kind == "histogram" else {}
            labels = tuple(filter(None, [metric.label]))
            definitions[f"vllm:cairn_{name}"] = make(metric.meaning, labels, **buckets)
        del definitions["vllm:cairn_loaded_tokens"]  # only vLLM knows which chunks it has used
        return definitions

    def get_stats(self) -> Any:
        found = stats.OffloadingConnectorStats()
        record = {
            "counter": found.increase_counter,
            "gauge": found.set_gauge,
            "histogram": found.observe_histogram,
        }
        taken = self._store.take_stats(with_connection=True) or {}
        for name, label, value in taken.get("samples", ()):
            record[METRICS[name].kind](f"vllm:cairn_{name}", value, tuple(filter(None, [label])))
        return found
