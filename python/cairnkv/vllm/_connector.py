"""vLLM's KV connector interface. Each call goes to the scheduler's side or to the worker's."""

from typing import Any

from . import _identity as identity
from . import _settings as settings
from ._advice import ADVICE
from ._events import Events, Options
from ._groups import Geometry
from ._messages import Handshake, Reports, StepMetadata
from ._metrics import KVStats, MeteredStore, Prometheus
from ._scheduler import SchedulerSide
from ._vllm import Config, Request, SchedulerOutput, Tensor, kv, kv_config, log
from ._worker import WorkerSide


class CairnConnector(kv.KVConnectorBase_V1, kv.SupportsHMA):  # type: ignore[misc]
    """vLLM makes one for its scheduler and one for each worker."""

    def __init__(self, vllm_config: Config, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        transfer = vllm_config.kv_transfer_config
        self._options = Options.parse(transfer.kv_connector_extra_config)
        settings.check_for_kv(vllm_config, self._options)
        self._store = MeteredStore(self._options)
        self._scheduler_side: SchedulerSide | None = None
        self._events: Events | None = None
        if role == kv.KVConnectorRole.WORKER:
            self._worker = WorkerSide(vllm_config, kv_cache_config, self._options, self._store)
        else:
            # vLLM's scheduler reads the policy right after it has made its connector.
            self._policy_was = transfer.kv_load_failure_policy
            transfer.kv_load_failure_policy = "recompute"

    @classmethod
    def kv_cache_access(cls, kv_transfer_config: Any) -> Any:
        return kv_config.KVCacheAccess.REGISTERS

    @property
    def requires_kv_delivery(self) -> bool:
        return False  # a decode engine computes what it does not find

    @property
    def supports_transfer_polling(self) -> bool:
        return True

    def get_kv_connector_stats(self) -> KVStats | None:
        data = self._store.take_stats(with_connection=self.role != kv.KVConnectorRole.WORKER)
        return KVStats(data) if data else None

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, Any] | None = None) -> KVStats:
        return KVStats(data or {})

    @classmethod
    def build_prom_metrics(cls, *arguments: Any) -> Prometheus:
        return Prometheus("vllm:cairn_", *arguments)

    def shutdown(self) -> None:
        if self.role == kv.KVConnectorRole.WORKER:
            self._worker.finish_saves()
        if self._events:
            self._events.close()
        self._store.close()

    # In the scheduler

    def set_xfer_handshake_metadata_pp_aware(self, metadata: dict[tuple[int, int], Any]) -> None:
        config, cache_config = self._vllm_config, self._kv_cache_config
        if self._scheduler_side:
            return
        if not all(isinstance(handshake, Handshake) for handshake in metadata.values()):
            raise ValueError(
                "This release of vLLM passes on only one KV connector's handshake, and another "
                "connector has taken it. Use vLLM 0.35 or later."
            )
        if len(metadata) != config.parallel_config.world_size:
            raise ValueError(
                "Cairn needs one scheduler for all ranks: use --distributed-executor-backend mp"
            )
        manager = self._kv_cache_manager
        geometry = Geometry(cache_config, manager, metadata)
        if geometry.why_unknown and config.parallel_config.tensor_parallel_size > 1:
            log.info("%s. So each rank stores a shard of its own.", geometry.why_unknown)
        is_nested = any(handshake.is_nested for handshake in metadata.values())
        if self._policy_was != "recompute" and not is_nested:
            log.info(
                'Cairn has changed kv_load_failure_policy from "%s" to "recompute", so that a '
                "failed load does not fail its request",
                self._policy_was,
            )
        fields = identity.of_kv_cache(config, self._options)
        layout = geometry.layout(identity.name_of(config), fields)
        if self._options.pack:
            layout = layout.packed(geometry.are_bf16, log)
        self._store.start_with(layout, ADVICE)
        self._scheduler_side = SchedulerSide(
            config, self._options, self._store, geometry, manager, is_nested=is_nested
        )
        self._events = Events.if_wanted(config, self._options, self._store, geometry, manager)

    @property
    def _scheduler(self) -> SchedulerSide:
        assert self._scheduler_side, "vLLM has not passed on its workers' handshake"
        return self._scheduler_side

    def get_num_new_matched_tokens(
        self, request: Request, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        tokens = self._scheduler.match(request, num_computed_tokens)
        return tokens, bool(tokens)

    def update_state_after_alloc(
        self, request: Request, blocks: Any, num_external_tokens: int
    ) -> None:
        self._scheduler.allocated(request, blocks.blocks, num_external_tokens)
        if self._events and not num_external_tokens:  # after a load, vLLM calls this again
            self._events.note_request(request, self._scheduler)

    def build_connector_meta(self, scheduler_output: SchedulerOutput) -> StepMetadata:
        metadata = self._scheduler.build_metadata(scheduler_output)
        if self._events:
            self._events.note_step(metadata)
        return metadata

    def update_connector_output(self, connector_output: Any) -> None:
        self._scheduler.note_output(connector_output)
        if self._events:
            self._events.note_reports(connector_output.kv_connector_worker_meta)

    def take_events(self) -> list[Any]:
        if self._events:
            self._events.publish()
        return []

    def request_finished_all_groups(
        self, request: Request, block_ids: Any
    ) -> tuple[bool, dict[str, Any] | None]:
        if self._events and self._options.save_generated:
            self._events.note_request(request, self._scheduler)
        # vLLM may free the request's blocks, because running saves have their own references.
        return False, self._scheduler.finished(request)

    def has_pending_push_work(self) -> bool:
        has_events = self._events and self._events.wants_step
        return bool(has_events or (self._scheduler_side and self._scheduler_side.is_busy))

    def reset_cache(self) -> bool:
        """Deletes nothing, since other engines use it. New weights get a new layout instead."""
        self._scheduler.weights.request_check(reads_all=True)
        return True

    # In a worker

    def register_kv_caches(self, kv_caches: dict[str, Tensor]) -> None:
        self._worker.register(kv_caches)

    def unregister_kv_caches(self) -> None:
        self._worker.release_memory()

    def restore_kv_caches(self) -> None:
        self._worker.register_memory()

    def get_handshake_metadata(self) -> Handshake:
        return self._worker.handshake()

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        self._worker.start_loads(self._get_connector_metadata())

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request is not scheduled until its load has ended."""

    def save_kv_layer(self, layer_name: str, kv_layer: Tensor, *rest: Any, **kwargs: Any) -> None:
        """An object holds all its group's layers, so it is saved after the step."""

    def wait_for_save(self) -> None:
        if self.has_connector_metadata():
            self._worker.start_saves(self._get_connector_metadata())

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        return self._worker.results()

    def build_connector_worker_meta(self) -> Reports | None:
        return self._worker.reports()
