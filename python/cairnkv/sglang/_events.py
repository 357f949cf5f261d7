"""Tells routers, through SGLang's KV events, which prefixes this engine can resume from Cairn."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from ..connector import Announcer, AnnouncerOptions, Change, Store
from ._settings import is_attached_at_launch
from ._sglang import Config, ExtraInfo, log, setting
from ._weights import GUARD

_events: Any = import_module("sglang.srt.disaggregation.kv_events")

# SGLang's own tiers have other media. It asks for an `ownership` too, but Dynamo's indexer drops
# the events of an owner that it does not know, so these have none.
_MEDIUM = _events.StorageMedium.EXTERNAL


def may_publish(config: Config, options: AnnouncerOptions) -> bool:
    """All ranks must give the same answer. SGLang refuses a back end that says yes in vain."""
    if not (options.kv_events and setting("kv_events_config")):
        return False
    if is_attached_at_launch() and config.pp_size == config.dcp_size == 1:
        return True
    log.warning(
        "Routers will not hear of Cairn's prefixes. SGLang publishes them only for a back end that "
        "is attached at launch, without pipeline or decode context parallelism."
    )
    return False


def is_publishing_rank() -> bool:
    return bool(_events.is_kv_publisher_rank(setting("kv_events_config")))


def _encode(change: Change) -> Iterator[Any]:
    """SGLang wants an event for each page, and joins them itself."""
    pages = list(map(pickle.loads, change.records))
    if not change.is_stored:
        hashes = [page.block_hashes[0] for page in reversed(pages)]
        yield _events.BlockRemoved(block_hashes=hashes, medium=_MEDIUM)
        return
    for page in pages:
        page.medium = _MEDIUM
        yield page


class Events:
    """Only the rank that publishes has one."""

    def __init__(self, config: Config, options: AnnouncerOptions, store: Store, page_tokens: int):
        self._has_other_ranks = config.tp_size > 1
        self._flushes = GUARD.flushes
        self.announcer = Announcer(store, options, page_tokens, _encode, log=log)

    def note(self, operation: str, chain: list[bytes], info: ExtraInfo) -> None:
        """SGLang describes each page of a transfer as it would itself, with salt and adapter."""
        pages = (info and info.extra_info and info.extra_info.get("kv_event_metadata")) or {}

        def describe(number: int) -> bytes | None:
            page = pages.get(chain[number].hex())
            return None if page is None else pickle.dumps(page)

        self.announcer.note(chain, describe, may_grow=operation == "save" and self._has_other_ranks)

    def count_pending(self) -> int:
        if self._flushes != GUARD.flushes:
            self._flushes = GUARD.flushes
            self.announcer.announce_again()
        return self.announcer.pending
