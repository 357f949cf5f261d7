"""The connector's part in vLLM's scheduler, which decides what the workers load and save."""

import itertools
from dataclasses import dataclass, field
from typing import Any

from .. import Error, Hit
from ..connector import Store
from ..connector._outages import printable
from ._adapter_saves import AdapterSaves
from ._adapters import EngineAdapters, RequestAdapter, chain_for
from ._engine_weights import EngineWeights
from ._groups import Geometry
from ._lookups import Lookup, Lookups, has_expired
from ._messages import BlockObject, Job, Reports, StepMetadata
from ._saves import SaveProgress, Saves
from ._settings import Options
from ._snapshots import Snapshots
from ._stale_state import StaleState
from ._vllm import Config, Request, SchedulerOutput, log


@dataclass
class _RequestEntry:
    """What the connector knows of a request, from its first lookup to its end."""

    request: Request
    progress: SaveProgress
    snapshots: Snapshots
    lookup: Lookup | None = None
    local_tokens: int = 0
    is_first_lookup: bool = True
    has_failed_load: bool = False
    tokens_to_load: int = 0
    may_save: bool = True
    unloaded_blocks: set[int] = field(default_factory=set)
    adapter: RequestAdapter | None = None
    reuses_cache: bool = False  # it has started from more than Cairn has loaded

    @property
    def has_known_adapter(self) -> bool:
        """Also true if it has none."""
        return not self.adapter or bool(self.adapter.digest and not self.adapter.has_changed)

    @property
    def chain(self) -> list[bytes]:
        return chain_for(self.adapter.digest if self.adapter else None, self.request.block_hashes)


def _is_for_decode(request: Request) -> bool:
    return bool((request.kv_transfer_params or {}).get("do_remote_decode"))


class SchedulerSide:
    def __init__(
        self,
        config: Config,
        options: Options,
        store: Store,
        geometry: Geometry,
        manager: Any,
        *,
        is_nested: bool,
    ) -> None:
        self._is_nested = is_nested
        self._options, self._store = options, store
        self._geometry, self._manager = geometry, manager
        # Only for a consumer does vLLM keep a running step from writing to a load's blocks.
        self._may_load = config.kv_transfer_config.is_kv_consumer
        self._may_save = config.kv_transfer_config.is_kv_producer
        self._reserved_tokens = max(1, config.num_hash_lookahead_tokens)
        self._has_lookahead = any(group.lookahead for group in geometry.groups)
        block, is_recurrent = geometry.block_tokens, geometry.has("recurrent")
        needs_snapshots = self._may_save and geometry.has("recurrent", "window")
        self._snapshot_interval = max(options.snapshot_tokens // block, 1) * block * needs_snapshots
        has_whole_blocks = is_recurrent and not manager.mamba_shared_prefix_checkpoint
        self._snapshot_grid = block if has_whole_blocks else geometry.align_tokens
        self._saves_generated = options.save_generated and self._may_save
        # vLLM 0.36 keeps an answer's last recurrent state by itself, but never its last window.
        managers = manager.coordinator.single_type_managers
        keeps_state = any(hasattr(one, "keep_decode_resume_state") for one in managers)
        needs_pointing = geometry.has("window", "draft_window") or (
            is_recurrent and not keeps_state
        )
        self._points_ahead = self._saves_generated and needs_pointing
        self._answered: list[_RequestEntry] = []  # since the last step
        self._lookups = Lookups(store, geometry, options)
        self._saves = Saves(geometry, manager, has_draft=config.speculative_config is not None)
        self._requests: dict[str, _RequestEntry] = {}
        self._loads: dict[str, int] = {}  # the job of each request that is loading
        self._load_ids = itertools.count()
        self._steps_in_flight: int = config.max_concurrent_batches
        self._unconfirmed_steps = 0
        self._metadata = StepMetadata()
        assert store.layout
        self._first_layout = store.layout
        self.weights = EngineWeights.of_this_engine()
        self._weights_version = self.weights.version
        self._stale_state = StaleState(manager.block_pool, self.weights, has_siblings=is_nested)
        self._adapters = EngineAdapters.of_this_engine() if options.cache_lora else None
        self._adapter_saves = AdapterSaves(self._adapters, self._saves, has_siblings=is_nested)
        # vLLM tells a connector only of some resets, and too late, so the reset itself is wrapped.
        self._reset_manager, manager.reset_prefix_cache = manager.reset_prefix_cache, self._reset

    def _reset(self) -> bool:
        """Ends the saves first, since vLLM refuses a reset while any block is in use."""
        self._drop_unsent_saves()
        if self._saves.is_busy:
            self.weights.finish_saves()
            self._saves.release_all()
        self.weights.request_check(reads_all=True)
        succeeded: bool = self._reset_manager()
        if succeeded:
            self._stale_state.note_reset()
            if self._adapters:
                self._adapters.note_reset()
        return succeeded

    def _drop_unsent_saves(self) -> None:
        self._adapter_saves.drop_all()
        self._answered.clear()

    def _follow_weights(self) -> None:
        """Moves to the layout of the workers' weights, if those have changed."""
        self.weights.refresh()
        if self._weights_version == self.weights.version:
            return
        self._weights_version = self.weights.version
        for request_id, entry in self._requests.items():
            if entry.request.num_computed_tokens or request_id in self._loads:
                entry.may_save = False
            self._end_lookup(entry)
            entry.progress = SaveProgress(self._geometry, None)
        self._drop_unsent_saves()
        self._stale_state.note_change()
        self._store.use(self.weights.layout(self._first_layout))

    def match(self, request: Request, local_tokens: int) -> int | None:
        """How many more tokens can be loaded, or None while the lookup runs."""
        self._follow_weights()
        if request.lora_request and not self._adapters:
            return 0
        entry = self._requests.get(request.request_id)
        if entry is None:
            snapshots = Snapshots(request, self._snapshot_interval, self._snapshot_grid)
            entry = _RequestEntry(request, SaveProgress(self._geometry, None), snapshots)
            self._requests[request.request_id] = entry
        entry.tokens_to_load = 0  # a preempted request starts again
        if self._points_ahead and request.num_output_tokens:
            block = self._geometry.block_tokens
            entry.snapshots.add_fork(request.num_tokens // block * block)
        if request.lora_request and not self._follow_adapter(entry):
            return None
        tokens = self._match(entry, local_tokens)
        if tokens is not None:
            # If a load follows, `note_output` advances this again when the load ends.
            entry.snapshots.advance(local_tokens)
        return tokens

    def _follow_adapter(self, entry: _RequestEntry) -> bool:
        """Whether the workers have said which weights the request will run on."""
        assert self._adapters
        if entry.adapter is None or entry.adapter.has_changed:
            entry.adapter = self._adapters.follow(entry.request.lora_request)
            entry.progress = SaveProgress(self._geometry, None)
            self._end_lookup(entry)
        return self._adapters.is_ready(entry.adapter) and not entry.adapter.has_changed

    def _match(self, entry: _RequestEntry, local_tokens: int) -> int | None:
        request = entry.request
        limit = request.num_tokens - self._reserved_tokens
        if self._has_lookahead and _is_for_decode(request):
            # For some lengths vLLM would skip the boundary that the decode engine waits for.
            self._snapshot_at(entry, limit, local_tokens)
        if limit < self._geometry.align_tokens or not self._wants_load(entry):
            return 0
        # The request may have waited for room for longer than its hit was held.
        if entry.lookup and has_expired(entry.lookup):
            self._end_lookup(entry)
        if entry.lookup is None:
            handed_off = entry.is_first_lookup and self._is_handed_off(request)
            entry.lookup = self._lookups.start(request, entry.chain, limit, handed_off=handed_off)
            entry.is_first_lookup = False
        if not self._lookups.has_ended(entry.lookup):
            return None
        hit = entry.lookup.result
        entry.local_tokens, entry.progress = local_tokens, SaveProgress(self._geometry, hit)
        if hit is None:
            return 0
        self._snapshot_at(entry, hit.attention_tokens, max(hit.tokens, local_tokens))
        return max(hit.tokens - local_tokens, 0)

    def _wants_load(self, entry: _RequestEntry) -> bool:
        request = entry.request
        skips = getattr(request, "skip_reading_external_kv", None)  # from vLLM 0.35
        if skips is None:
            skips = request.skip_reading_prefix_cache
        # After a failed load the next lookup may find the same hit, for ever.
        may_load = self._may_load and self.weights.is_known and entry.has_known_adapter
        return bool(may_load and not skips and not entry.has_failed_load)

    def _is_handed_off(self, request: Request) -> bool:
        given = request.kv_transfer_params or {}
        if self._is_nested:  # where the flag is for a sibling, such as NixlConnector
            is_ours = "cairn_layout" in given and not given.get("do_remote_prefill")
        else:
            is_ours = "cairn_layout" in given or bool(given.get("do_remote_prefill"))
        if not is_ours:
            return False
        ours = self._fingerprint()
        if given.get("cairn_layout", ours) != ours:
            log.warning(
                "Request %s was prefilled for Cairn's layout %s, but this engine's is %s. "
                "The start-up log of the later engine names the settings that differ.",
                *(request.request_id, printable(given["cairn_layout"]), ours),
            )
            return False
        return True

    def _fingerprint(self) -> str | None:
        try:
            return self._store.cache.fingerprint
        except Error:
            return None

    def _snapshot_at(self, entry: _RequestEntry, shared_tokens: int, resumed_at: int) -> None:
        """Asks vLLM for a snapshot at which prompts that share `shared_tokens` can resume."""
        align = self._geometry.align_tokens
        fork = (shared_tokens // align - self._has_lookahead) * align
        if self._may_save and fork > resumed_at:
            entry.snapshots.add_fork(fork)

    def _end_lookup(self, entry: _RequestEntry) -> None:
        if entry.lookup:
            self._lookups.drop(entry.lookup)
        entry.lookup = None

    def stored_as(self, request: Request) -> tuple[list[bytes], str | None] | None:
        """The request's chain and the digest of its adapter, or None if it does not use Cairn."""
        entry = self._requests.get(request.request_id)
        if entry is None or not entry.has_known_adapter:
            return None
        return entry.chain, entry.adapter.digest if entry.adapter else None

    def allocated(self, request: Request, tables: Any, tokens_to_load: int) -> None:
        entry = self._requests.get(request.request_id)
        if entry is None or request.request_id in self._loads:
            return
        if not tokens_to_load:
            self._end_lookup(entry)
            return
        assert entry.lookup
        assert entry.lookup.result
        objects = self._objects_to_load(entry, entry.lookup.result, tables, tokens_to_load)
        job = Job(next(self._load_ids), request.request_id, entry.chain, objects)
        self._loads[request.request_id], entry.tokens_to_load = job.id, tokens_to_load
        self._metadata.loads.append(job)

    def _objects_to_load(
        self, entry: _RequestEntry, hit: Hit, tables: Any, count: int
    ) -> list[BlockObject]:
        tokens = entry.local_tokens + count
        objects = []
        for number, group in enumerate(self._geometry.groups):
            table, size = tables[group.engine_group], group.block_tokens
            first_read = group.first_block(tokens, entry.request.num_tokens)
            for index in range(entry.local_tokens // size, -(-tokens // size)):
                block, end = table[index], (index + 1) * size
                if index < first_read:
                    if not block.is_null:
                        entry.unloaded_blocks.add(block.block_id)
                    continue
                if group.kind == "recurrent":
                    end = tokens
                elif end > tokens:
                    end = min(end, max(e for g, _, e in hit.objects if g == number))
                assert not block.is_null, f"vLLM gave no block for token {end} of {group}"
                objects.append(BlockObject(number, end, block.block_id))
        return objects

    def build_metadata(self, step: SchedulerOutput) -> StepMetadata:
        if step.num_scheduled_tokens or self._loads:  # so the engine is awake
            self._follow_weights()
        self._stale_state.note_step(step)
        metadata, self._metadata = self._metadata, StepMetadata()
        offers = step.kv_connector_block_state.boundary_state_offloads
        if step.has_sync_kv_loads:
            self._unconfirmed_steps = self._steps_in_flight
        self._note_hits(step)
        for request_id, load in self._loads.items():
            if request_id in self._requests and not self._requests[request_id].has_known_adapter:
                metadata.cancelled_loads.append(load)
        if not self.weights.is_known:
            self._drop_unsent_saves()
        metadata.saves += self._adapter_saves.take_checked()
        metadata.saves += self._save_generated()
        self._unconfirmed_steps = max(self._unconfirmed_steps - 1, 0)
        for request_id in dict.fromkeys([*step.num_scheduled_tokens, *offers]):
            if entry := self._requests.get(request_id):
                scheduled = step.num_scheduled_tokens.get(request_id, 0)
                metadata.saves += self._save(entry, scheduled, offers.get(request_id, []))
        if metadata.loads or metadata.saves:
            metadata.layout, metadata.group_shards = self._store.layout, self._geometry.group_shards
        self._lookups.end_step()
        return metadata

    @property
    def _distrusts_hits(self) -> bool:
        """Whether vLLM's cache may have blocks from old weights, or from a sibling connector's
        synchronous load, whose failure is reported only after a save has begun."""
        return bool(self._unconfirmed_steps or self._stale_state.may_be_in_hits)

    def _note_hits(self, step: SchedulerOutput) -> None:
        """For the requests that start in this step."""
        resumed = getattr(step.scheduled_cached_reqs, "resumed_req_ids", ())
        for request_id in (*(new.req_id for new in step.scheduled_new_reqs), *resumed):
            entry = self._requests.get(request_id)
            if entry and (hit := entry.request.num_computed_tokens):
                entry.may_save &= not self._distrusts_hits
                entry.reuses_cache |= hit > entry.tokens_to_load

    def _save(
        self, entry: _RequestEntry, scheduled: int, offers: list[tuple[int, int, int]]
    ) -> list[Job]:
        request = entry.request
        self._evict_unloaded_blocks(entry)
        before = request.num_computed_tokens
        if not self.weights.is_known or (request.mm_features and self._stale_state.may_be_in_items):
            entry.may_save = False
        entry.may_save &= entry.has_known_adapter
        if not self._may_save or not entry.may_save:
            return []
        job = None
        if before < request.num_prompt_tokens or offers:
            entry.snapshots.advance(before + scheduled)
            wanted = entry.snapshots.positions
            job = self._saves.plan(request, entry.progress, before + scheduled, offers, wanted)
        if self._points_ahead and before + scheduled >= request.num_prompt_tokens:
            hashed = min(len(request.block_hashes) * self._geometry.unit_tokens, before + scheduled)
            entry.snapshots.point_ahead(hashed, self._geometry.block_tokens)
        # Its media may have come from the encoder's cache.
        return self._send(job, entry, reuses_cache=entry.reuses_cache or bool(request.mm_features))

    def _evict_unloaded_blocks(self, entry: _RequestEntry) -> None:
        """vLLM has cached every block that it gave to the load, but these were left empty."""
        if entry.unloaded_blocks:
            self._manager.block_pool.evict_blocks(entry.unloaded_blocks)
            entry.unloaded_blocks = set()

    def _save_generated(self) -> list[Job]:
        """The blocks are found by their hashes, so any request may have computed them."""
        answered, self._answered = self._answered, []
        jobs = []
        for entry in () if self._distrusts_hits else answered:
            job = self._saves.plan_generated(entry.request, entry.progress)
            jobs += self._send(job, entry, reuses_cache=True)
        return jobs

    def _send(self, job: Job | None, entry: _RequestEntry, *, reuses_cache: bool) -> list[Job]:
        """Returns the job if it can go with this step."""
        if job and entry.adapter:
            self._adapter_saves.delay(job, entry.adapter, reuses_cache=reuses_cache)
            return []
        return [job] if job else []

    def note_output(self, output: Any) -> None:
        reports = output.kv_connector_worker_meta or Reports()
        if reports.weights_may_have_changed:
            self.weights.request_check()
        for report in reports.saves:
            self._saves.note(report)
        for report in reports.loads:
            if self._loads.get(report.request_id) != report.job:
                log.warning("Cairn ignores a late end of load %d of request %s", *report[:2])
                # vLLM would free the request's blocks again, or stop at an assertion.
                if output.finished_recving:
                    output.finished_recving.discard(report.request_id)
        for request_id in output.finished_recving or ():
            was_ours = self._loads.pop(request_id, None) is not None
            if entry := self._requests.get(request_id):
                self._end_lookup(entry)
                if request_id in output.failed_recving:
                    entry.has_failed_load, entry.tokens_to_load = True, 0
                    entry.progress = SaveProgress(self._geometry, None)
                    entry.unloaded_blocks = set()
                    continue
                entry.snapshots.advance(entry.request.num_computed_tokens)
                if was_ours:
                    self._store.counters.add("loaded_tokens", "", entry.tokens_to_load)

    def finished(self, request: Request) -> dict[str, Any] | None:
        """Returns what a decode engine needs to take the request over."""
        entry = self._requests.pop(request.request_id, None)
        if entry is None:
            return None
        self._end_lookup(entry)
        if request.request_id in self._loads:
            # vLLM keeps the blocks until every rank has reported the load's end.
            self._metadata.cancelled_loads.append(self._loads[request.request_id])
        else:
            self._evict_unloaded_blocks(entry)
        may_save = entry.may_save and entry.has_known_adapter
        if self._saves_generated and may_save and request.num_output_tokens:
            entry.snapshots.advance(request.num_tokens)  # back to the fork, which vLLM protects
            self._answered.append(entry)
        is_prefilled = request.num_computed_tokens >= request.num_prompt_tokens
        if self._may_save and entry.may_save and is_prefilled and _is_for_decode(request):
            # MultiConnector stops the engine if two children answer with the same key.
            flag = {} if self._is_nested else {"do_remote_prefill": True}
            return {**flag, "cairn_layout": self._fingerprint()}
        return None

    @property
    def is_busy(self) -> bool:
        """Reports arrive only with steps, so an idle engine must go on stepping."""
        return self._saves.is_busy or self._lookups.is_busy or bool(self._answered)
