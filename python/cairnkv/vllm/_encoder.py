"""vLLM's encoder-cache interface: a multimodal encoder's outputs, as blobs.

vLLM cannot recover from a failed load of these. So the scheduler fetches a blob itself, reports a
hit only once it has the bytes, and sends them to the workers in the step's metadata.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .. import Starter, Statuses, Transfer, salt_tag
from .._buffers import require_reachable
from ..connector import Layout, Steps, Task
from . import _encoder_objects as objects
from . import _identity as identity
from . import _settings as settings
from ._engine_weights import EngineWeights
from ._metrics import EncoderStats, MeteredStore, Prometheus
from ._rank_weights import RankWeights
from ._vllm import Config, Request, SchedulerOutput, Tensor, distributed, ec, log, torch


@dataclass
class _Fetch:
    """The load of one item. It is dropped when the last request with that item ends."""

    task: Task[Tensor]  # its result is None for a miss
    requests: set[str] = field(default_factory=set)


@dataclass
class EncoderMetadata(ec.ECConnectorMetadata):  # type: ignore[misc]
    outputs: dict[str, Tensor] = field(default_factory=dict)
    # Items that vLLM will not encode again, though the server may have lost them.
    cached: list[str] = field(default_factory=list)
    tags: dict[str, int | None] = field(default_factory=dict)  # of the items that may be saved
    layout: Layout | None = None  # without it nothing is saved


class CairnEncoderConnector(ec.ECConnectorBase):  # type: ignore[misc]
    """vLLM makes one for its scheduler and one for each worker."""

    def __init__(self, vllm_config: Config, role: Any) -> None:
        super().__init__(vllm_config, role)
        options = settings.Options.parse(vllm_config.ec_transfer_config.ec_connector_extra_config)
        settings.check_for_encoder(vllm_config)
        self._options, self._store = options, MeteredStore(options)
        self._metadata = EncoderMetadata()
        self._fetches: dict[str, _Fetch] = {}
        self._resident: set[str] = set()  # in the workers' encoder cache
        self._outdated: set[str] = set()  # those of them that other weights computed
        self._saves: dict[str, Task[bool]] = {}
        if role == ec.ECConnectorRole.SCHEDULER:
            description = {
                "name": f"{identity.name_of(vllm_config)}/encoder",
                "identity": identity.of_model(vllm_config, options),
            }
            self._first_layout = objects.layout(description, vllm_config, options)
            self._store.start_with(self._first_layout)
            self._weights = EngineWeights.of_this_engine()
            self._weights_version, self._has_sampled = self._weights.version, False
            if self.is_consumer:
                self._store.log_transport(bytearray(1))
            return
        RankWeights.of_this_worker().finish_callbacks.append(self._finish_saves)
        if self.is_producer and distributed.get_tp_group().rank_in_group == 0:
            sample = torch.empty(1, device=vllm_config.device_config.device)
            require_reachable(sample)
            self._store.log_transport(sample)

    def get_ec_connector_stats(self) -> EncoderStats | None:
        data = self._store.take_stats(with_connection=self.role == ec.ECConnectorRole.SCHEDULER)
        return EncoderStats(data) if data else None

    @classmethod
    def build_ec_connector_stats(cls, data: dict[str, Any] | None = None) -> EncoderStats:
        return EncoderStats(data or {})

    @classmethod
    def build_prom_metrics(cls, *arguments: Any) -> Prometheus:
        return Prometheus("vllm:cairn_encoder_", *arguments)

    def shutdown(self) -> None:
        self._store.close()

    def reset(self) -> None:
        self._resident.clear()
        self._outdated.clear()
        if self.role == ec.ECConnectorRole.SCHEDULER:
            self._weights.request_check(reads_all=True)

    # In the scheduler

    def _follow_weights(self, *, samples: bool) -> None:
        """Switches to the layout of the workers' weights. A worker cannot refuse a load here, so
        with `samples` the scheduler has the workers sample their weights, once in a step."""
        if samples and not self._has_sampled:
            self._has_sampled = True
            self._weights.request_check()
        self._weights.refresh()
        if self._weights_version != self._weights.version:
            self._weights_version = self._weights.version
            self._outdated = set(self._resident)
            for identifier in list(self._fetches):
                self._drop(identifier)
            self._store.use(self._weights.layout(self._first_layout))

    def _covers(self, request: Request) -> bool:
        """An adapter changes an encoder's outputs only with this setting. vLLM then puts its name
        into the item's identifier, but not its weights."""
        adapts = getattr(self._vllm_config.lora_config, "enable_tower_connector_lora", False)
        return not (adapts and request.lora_request)

    def _drop(self, identifier: str) -> None:
        # The transfer keeps its own buffers alive, so nothing waits for it.
        self._fetches.pop(identifier).task.cancel()

    def _fetch_steps(self, identifier: str, rows: int, wait: float) -> Steps[Tensor]:
        key, subject, size = objects.blob_key(identifier), f"item {identifier}", 0
        deadline = time.monotonic() + wait
        with self._store.attempt("lookup", subject) as attempt:
            start, timeout = self._store.cache.start(), self._options.lookup_timeout + wait
            yield (stat := start.stat([key], wait=wait, timeout=timeout))
            size = stat.result()[0].bytes
            attempt.count_lookup(is_hit=size > 0)
            if size == 0 and wait and time.monotonic() >= deadline:
                log.warning("Cairn gave up waiting for the encoder's output for %s", identifier)
        if size > 0:
            with self._store.attempt("load", subject) as attempt:
                blob = torch.empty(size, dtype=torch.uint8, device="cpu")
                yield (get := start.get_keys([(key, blob)]))
                attempt.check(get.result())
                output, pieces = objects.from_blob(identifier, blob, rows)
                if pieces:  # the put that brought the blob may still be moving them
                    timeout = self._options.transfer_timeout + wait
                    yield (get := start.get_keys(pieces, wait=wait, timeout=timeout))
                    attempt.check(get.result())
                self._store.counters.add("loaded_tokens", "", rows)
                return output
        return None

    def _wanted(self, request: Request, computed: int) -> Iterator[tuple[str, int]]:
        for index, item in enumerate(request.mm_features):
            is_ahead = item.mm_position.offset + item.mm_position.length > computed
            if is_ahead and item.identifier not in self._resident:
                yield item.identifier, request.get_num_encoder_embeds(index)

    def _note_tags(self, request: Request) -> None:
        """An item's key has no salt, since a proxy need not pass that on to the encoder's engine.
        For the same reason, a request without a salt may still be some user's, and gives no tag."""
        tag = salt_tag(request.cache_salt) if request.cache_salt else None
        self._metadata.tags |= {item.identifier: tag for item in request.mm_features}

    def ensure_cache_available(self, request: Request, num_computed_tokens: int) -> bool:
        self._note_tags(request)
        if not self.is_consumer or not self._covers(request):
            return True
        wanted = list(self._wanted(request, num_computed_tokens))
        self._follow_weights(samples=any(item not in self._fetches for item, _ in wanted))
        if not self._weights.is_known:
            return True
        # An engine that also encodes waits for another engine only if the request says so.
        expects = not self.is_producer or bool(getattr(request, "ec_transfer_params", None))
        is_ready = True
        for identifier, rows in wanted:
            if identifier not in self._fetches:
                wait = self._options.handoff_timeout * expects
                self._fetches[identifier] = _Fetch(Task(self._fetch_steps(identifier, rows, wait)))
            fetch = self._fetches[identifier]
            fetch.requests.add(request.request_id)
            is_ready &= fetch.task.done()
        return is_ready

    def has_cache_item(self, identifier: str) -> bool:
        if self._is_fetched(identifier):
            self._follow_weights(samples=True)
        return self._is_fetched(identifier)

    def _is_fetched(self, identifier: str) -> bool:
        return identifier in self._fetches and self._fetches[identifier].task.result is not None

    def update_state_after_alloc(self, request: Request, index: int) -> None:
        identifier = request.mm_features[index].identifier
        self._note_tags(request)
        self._resident.add(identifier)
        self._outdated.discard(identifier)
        if self._is_fetched(identifier):
            self._metadata.outputs[identifier] = self._fetches.pop(identifier).task.result

    def build_connector_meta(self, scheduler_output: SchedulerOutput) -> EncoderMetadata:
        metadata, self._metadata = self._metadata, EncoderMetadata()
        self._resident.difference_update(scheduler_output.free_encoder_mm_hashes)
        self._outdated.difference_update(scheduler_output.free_encoder_mm_hashes)
        if self.is_producer:
            items = [
                item.identifier
                for request in scheduler_output.scheduled_new_reqs
                if self._covers(request)
                for item in request.mm_features
            ]
            if items or scheduler_output.scheduled_encoder_inputs:
                self._follow_weights(samples=True)
                metadata.cached = [item for item in items if item not in self._outdated]
                metadata.layout = self._store.layout
        self._has_sampled = False
        return metadata

    def request_finished(self, request: Request) -> tuple[bool, None]:
        for identifier in {item.identifier for item in request.mm_features} & self._fetches.keys():
            fetch = self._fetches[identifier]
            fetch.requests.discard(request.request_id)
            if not fetch.requests:
                self._drop(identifier)
        # With no metadata from here a proxy passes the media on, so the consumer can encode it.
        return False, None

    # In a worker

    def start_load_caches(self, encoder_cache: dict[str, Tensor], **kwargs: Any) -> None:
        device = self._vllm_config.device_config.device
        for identifier, output in self._get_connector_metadata().outputs.items():
            encoder_cache[identifier] = output.to(device)

    def start_save_caches(self, **kwargs: Any) -> None:
        metadata, encoder_cache = self._get_connector_metadata(), kwargs["encoder_cache"]
        for identifier in metadata.cached:
            if identifier in encoder_cache:
                self.save_caches(encoder_cache, identifier)

    def save_caches(self, encoder_cache: dict[str, Tensor], mm_hash: str, **kwargs: Any) -> None:
        is_first_rank = distributed.get_tp_group().rank_in_group == 0  # all have the same output
        layout = self._get_connector_metadata().layout
        if not layout or not is_first_rank:
            return
        if layout != self._store.layout:
            self._store.use(layout)
        elif mm_hash in self._saves:
            return
        output = encoder_cache[mm_hash].detach().contiguous()
        tag = self._get_connector_metadata().tags.get(mm_hash)

        def begin(start: Starter) -> Transfer[Statuses]:
            return start.put_keys(objects.of_output(mm_hash, output, layout), wait=False, tag=tag)

        self._saves[mm_hash] = self._store.start("save", begin, f"item {mm_hash}")

    def _finish_saves(self) -> None:
        for save in self._saves.values():
            save.wait()

    def get_finished(self, finished_req_ids: set[str]) -> tuple[None, None]:
        self._saves = {item: save for item, save in self._saves.items() if not save.done()}
        return None, None
