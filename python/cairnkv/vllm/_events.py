"""Tells routers, through vLLM's KV events, which prefixes this engine can resume from Cairn."""

from __future__ import annotations

import dataclasses
import pickle
import time
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import cairnkv_vllm_plugin as plugin

from ..connector import Announcer, AnnouncerOptions, Change, Store
from . import _settings as settings
from ._groups import Geometry
from ._messages import Reports, StepMetadata
from ._scheduler import SchedulerSide
from ._vllm import Config, Request, configs, kv_cache_utils, log

_events: Any = import_module("vllm.distributed.kv_events")
_engine: Any = import_module("vllm.v1.engine")

# Routers keep each medium apart. They drop an event that has an `ownership` or a `group_idx` that
# they do not expect, so these events have neither.
_MEDIUM = "STORAGE"
# Dynamo puts this before each salt that it gives to vLLM, and reads only such salts in events.
_DYNAMO_SALT_PREFIX = "dynamo-cache-salt:"


@dataclasses.dataclass(frozen=True)
class Options(AnnouncerOptions, settings.Options):
    """Those of the KV connector. The encoder's connector publishes nothing."""

    kv_events_endpoint: str | None = None


def _plain_tokens(request: Request) -> int:
    """How much of the prompt routers can tell from all others. They would credit the blocks of
    media, or of a salt that they do not read, to any request with the same tokens."""
    has_unread_salt = request.cache_salt and not request.cache_salt.startswith(_DYNAMO_SALT_PREFIX)
    if has_unread_salt or request.prompt_embeds is not None:
        return 0
    offsets = [item.mm_position.offset for item in request.mm_features or ()]
    return int(min([request.num_tokens, *offsets]))


class Events:
    """The scheduler's connector shows it every request, and every save with its end."""

    def __init__(
        self, config: Config, options: Options, store: Store, geometry: Geometry, manager: Any
    ) -> None:
        self._geometry = geometry
        self._core = plugin.find("core")
        # For a router that vLLM's own events of a hybrid model would mislead.
        self._own_publisher: Any = (
            options.kv_events_endpoint
            and _events.EventPublisherFactory.create(
                configs.KVEventsConfig(
                    enable_kv_cache_events=True, endpoint=options.kv_events_endpoint
                ),
                config.parallel_config.data_parallel_index,
            )
        )
        sizes = [group.block_tokens for group in geometry.groups if group.kind == "attention"]
        self._block_tokens = sizes[0] if sizes else geometry.block_tokens
        # By job: its chain, and the ranks that still save.
        self._saves: dict[int, tuple[list[bytes], set[tuple[int, int]]]] = {}
        self.announcer = Announcer(
            store, options, self._block_tokens, self._encode, on_events=self._wake, log=log
        )
        self._was_cleared = False
        self._reset_manager, manager.reset_prefix_cache = manager.reset_prefix_cache, self._reset
        self._adapter_labels: dict[str, str] = {}  # by the adapter's name
        log.info(
            "Cairn announces its prefixes to routers, in blocks of %d tokens", self._block_tokens
        )

    @classmethod
    def if_wanted(cls, config: Config, options: Options, *rest: Any) -> Events | None:
        """An engine that only saves gains nothing from what its server has."""
        is_publishing = config.kv_events_config and config.kv_events_config.enable_kv_cache_events
        is_wanted = options.kv_events and (is_publishing or options.kv_events_endpoint)
        may_load = config.kv_transfer_config.is_kv_consumer
        return cls(config, options, *rest) if is_wanted and may_load else None

    def close(self) -> None:
        self.announcer.close()
        if self._own_publisher:
            self._own_publisher.shutdown()

    def _reset(self) -> bool:
        succeeded: bool = self._reset_manager()
        self._was_cleared |= succeeded
        return succeeded

    def publish(self) -> None:
        """In each step, just before vLLM publishes its own events. These go into a batch of their
        own, since a router may drop a whole batch for one of vLLM's events that it cannot read."""
        if events := self.announcer.take():
            for publisher in filter(
                None, (self._core.scheduler.kv_event_publisher, self._own_publisher)
            ):
                publisher.publish(_events.KVEventBatch(ts=time.time(), events=events))
        if self._was_cleared:  # only now, so that the announcements follow `AllBlocksCleared`
            self._was_cleared = False
            self.announcer.announce_again()

    def _wake(self) -> None:
        """An idle engine waits for its input queue, and publishes events only in a step."""
        if inputs := getattr(self._core, "input_queue", None):
            inputs.put_nowait((_engine.EngineCoreRequestType.WAKEUP, None))

    @property
    def wants_step(self) -> bool:
        """A paused engine may be asleep. It publishes when it is resumed."""
        has_work = self._was_cleared or self.announcer.pending > 0
        return has_work and not self._core.is_scheduler_paused()

    def note_request(self, request: Request, scheduler: SchedulerSide) -> None:
        if (stored := scheduler.stored_as(request)) is None:
            return
        whole_chain, adapter_digest = stored
        size, unit, count = self._block_tokens, self._geometry.unit_tokens, _plain_tokens(request)
        if len(chain := whole_chain[: count // unit]) * unit < size:
            return
        lora = request.lora_request
        identity = (*((lora.adapter_id, lora.name) if lora else (None, None)), request.cache_salt)
        label = f"{adapter_digest} {lora.name}" if lora else None
        if lora and label:
            # Routers know an adapter only by its name, which may have had other weights before.
            if (former := self._adapter_labels.get(lora.name, label)) != label:
                self.announcer.forget(former)
            self._adapter_labels[lora.name] = label
        tokens = request.all_token_ids[:count]
        # vLLM's own hashes, so that a router can continue a hit in the GPU with these blocks.
        ends = [None, *request.block_hashes[size // unit - 1 : len(chain) : size // unit]]

        def describe(block: int) -> bytes:
            own_tokens = tokens[block * size : (block + 1) * size]
            return pickle.dumps((ends[block], ends[block + 1], identity, own_tokens))

        self.announcer.note(chain, describe, label=label)

    def note_step(self, metadata: StepMetadata) -> None:
        self._saves |= {job.id: (job.chain, set(self._geometry.ranks)) for job in metadata.saves}

    def note_reports(self, reports: Reports | None) -> None:
        for report in reports.saves if reports else ():
            if save := self._saves.get(report.job):
                chain, ranks = save
                ranks.discard(report.rank)
                if not ranks:
                    del self._saves[report.job]
                    self.announcer.note_save(chain)

    def _encode(self, change: Change) -> Iterator[Any]:
        as_published = kv_cache_utils.maybe_convert_block_hash
        parents, ends, identities, tokens = zip(*map(pickle.loads, change.records), strict=True)
        hashes = list(map(as_published, ends))
        if not change.is_stored:
            yield _events.BlockRemoved(block_hashes=hashes[::-1], medium=_MEDIUM)
            return
        lora_id, lora_name, salt = identities[0]
        yield _events.BlockStored(
            block_hashes=hashes,
            parent_block_hash=parents[0] and as_published(parents[0]),
            token_ids=[token for block in tokens for token in block],
            block_size=self._block_tokens,
            lora_id=lora_id,
            medium=_MEDIUM,
            lora_name=lora_name,
            # Not only at a prompt's start, as vLLM does, so that Dynamo need not remember the salt.
            extra_keys=[(salt,), *[None] * (len(hashes) - 1)] if salt else None,
        )
