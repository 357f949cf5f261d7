"""The storage back end. Each rank has one, which SGLang calls from three threads: one for lookups,
one for loads and one for saves. The calls block, and SGLang makes the ranks agree on a hit."""

from collections.abc import Sequence
from typing import Any, NoReturn

from ..connector import Layout, Store
from . import _events as events
from . import _pools as pools
from . import _settings as settings
from ._identity import identity_of, name_of
from ._metrics import exported_counters
from ._sglang import Config, ExtraInfo, HostPool, PoolTransfer, Tensor, hicache, log
from ._tags import log_lack_of_tags, tag_of
from ._weights import GUARD

# SGLang does not say when it drops a hit, so a hold is left to expire.
_HOLD_S = 2.0


def _chain(keys: Sequence[str], info: ExtraInfo) -> list[bytes]:
    """A lookup from a prompt's start has None for its `prefix_keys`."""
    return list(map(bytes.fromhex, [*((info and info.prefix_keys) or ()), *keys]))


class CairnStorage(hicache.HiCacheStorage):  # type: ignore[misc]
    def __init__(self, config: Config, _: object = None) -> None:
        self._config = config
        self._options = settings.checked_options(config)
        self._identity = identity_of(config, self._options)
        self._hosts: dict[str, HostPool] = {}
        self._pools: dict[str, tuple[int, pools.Pool]] = {}  # with the number of its group
        self._page_tokens = 0
        self._has_logged_missing_chain = False
        self.publishes_kv_events = events.may_publish(config, self._options)
        self._events: events.Events | None = None
        # A lookup answers for all ranks, so the one that publishes speaks for the others.
        self.kv_event_shard = int(self.publishes_kv_events and not events.is_publishing_rank())
        counters = exported_counters() if config.enable_storage_metrics else None
        self.store = Store(self._options, log, counters, engine="sglang")
        try:
            is_launch = settings.is_attached_at_launch()
            GUARD.attach(self, str(self._options.weights_id), is_launch=is_launch)
        except ValueError:
            self.store.close()
            raise

    def register_mem_pool_host(self, mem_pool_host: HostPool) -> None:
        self.register_mem_host_pool_v2(mem_pool_host, pools.KV)

    def register_mem_host_pool_v2(self, host_pool: HostPool, host_pool_name: str) -> None:
        if self.store.layout:  # as a draft model's own pool is
            raise pools.refusal_of(host_pool_name, host_pool)
        self._hosts[str(host_pool_name)] = host_pool

    def on_host_pools_registered(self) -> None:
        try:
            self._open()
        except Exception:
            self.close()  # SGLang does not close a back end that fails here
            raise

    def _open(self) -> None:
        """Each stage of a pipeline has a layout of its own, since their pools differ."""
        self._page_tokens = self._hosts[pools.KV].page_size
        for name, host in sorted(self._hosts.items()):
            if pool := pools.describe(name, host, self._page_tokens, self._config):
                self._pools[name] = len(self._pools), pool
        described = {name: pool for name, (_, pool) in self._pools.items()}
        geometry = {name: pool.geometry for name, pool in described.items()}
        layout = Layout(
            {
                "name": name_of(self._config),
                "identity": self._identity | {"pools": geometry},
                "unit_tokens": self._page_tokens,
                "groups": [pool.group for pool in described.values()],
            }
        )
        if self._options.pack:
            layout = layout.packed([pool.is_bf16 for pool in described.values()], log)
        self.store.start_with(layout)
        storages = [one.untyped_storage() for pool in described.values() for one in pool.tensors]
        regions = sorted({(storage.data_ptr(), storage.nbytes()) for storage in storages})
        for region in regions:
            self.store.client.register(*region)
        self.store.log_transport(regions[0])
        if not self.publishes_kv_events and self._config.tp_rank == self._config.pp_rank == 0:
            log_lack_of_tags()
        if self.publishes_kv_events and self.kv_event_shard == 0:
            self._events = events.Events(self._config, self._options, self.store, self._page_tokens)

    def close(self) -> None:
        GUARD.detach(self)
        if self._events:
            self._events.announcer.close()
        self.store.close()

    def pending_kv_events(self) -> int:
        return self._events.count_pending() if self._events else 0

    def take_kv_events(self) -> list[Any]:
        return self._events.announcer.take() if self._events else []

    def clear(self) -> None:
        log.warning("Cairn deletes nothing, since other engines share it. Use `cairnctl purge`.")

    def _resumable_pages(self, keys: list[str], info: ExtraInfo, *, every: bool) -> list[int]:
        """The numbers of `keys` after which this rank can resume, or only the largest."""
        chain = _chain(keys, info)
        known = len(chain) - len(keys)
        with self.store.attempt("lookup") as attempt:
            hit = self.store.cache.lookup(
                chain,
                hold=_HOLD_S,
                every_boundary=every,
                request_id=((info and info.extra_info) or {}).get("request_id"),
                timeout=self._options.lookup_timeout,
            )
            ends = hit.resumable_tokens if every else (hit.tokens,)
            pages = [count for end in ends if (count := end // self._page_tokens - known) > 0]
            if hit.attention_tokens < known * self._page_tokens:
                pages = self._resumable_after(chain, known)
            attempt.count_lookup(is_hit=bool(pages))
            return pages
        return []

    def _resumable_after(self, chain: list[bytes], known: int) -> list[int]:
        """For a prompt whose first `known` pages the engine has and the server lacks. SGLang saves
        a page only once, so a system prompt stays missing after an outage, and no lookup hits."""
        page = self._page_tokens
        ends = range((known + 1) * page, len(chain) * page + 1, page)
        resumable = set(range(1, len(ends) + 1))
        for group, pool in self._pools.values():
            present = self.store.cache.exists(
                [(group, pool.shard, end) for end in ends],
                chain=chain,
                timeout=self._options.lookup_timeout,
            )
            resumable.intersection_update(pool.resumable_pages(present))
        return sorted(resumable)

    def batch_exists(self, keys: list[str], extra_info: ExtraInfo = None) -> int:
        return max(self._resumable_pages(keys, extra_info, every=False), default=0)

    def batch_exists_v2(
        self,
        keys: list[str],
        pool_transfers: list[PoolTransfer] | None = None,
        extra_info: ExtraInfo = None,
    ) -> Any:
        pages = self._resumable_pages(keys, extra_info, every=True)
        longest = max(pages, default=0)
        by_pool = {transfer.name: longest for transfer in pool_transfers or ()}
        return hicache.PoolTransferResult(longest, by_pool, pages)

    def _move(
        self, operation: str, name: str, keys: list[str], host_indices: Tensor, info: ExtraInfo
    ) -> list[bool]:
        """Loads or saves the pages of one pool, and tells for each whether that succeeded."""
        if not keys or name not in self._pools:
            return [name in self._hosts] * len(keys)
        group, pool = self._pools[name]
        chain, page = _chain(keys, info), self._page_tokens
        ends = range((len(chain) - len(keys) + 1) * page, len(chain) * page + 1, page)
        blocks = zip(ends, pool.blocks(host_indices), strict=True)
        objects = [(group, pool.shard, end, block) for end, block in blocks]
        results = [False] * len(keys)
        with self.store.attempt(operation) as attempt:
            cache, buffers = self.store.cache, {group: pool.buffer}
            if operation == "load":
                statuses = cache.get_blocks(chain, buffers, objects)
            else:
                statuses = cache.put_blocks(chain, buffers, objects, wait=False, tag=tag_of(info))
            results = list(map(bool, statuses))
            attempt.check(statuses)
        if self._events and any(results):
            self._events.note(operation, chain, info)
        return results

    def _save(
        self, name: str, keys: list[str], host_indices: Tensor, info: ExtraInfo
    ) -> list[bool]:
        if info and info.prefix_keys is not None:
            return self._move("save", name, keys, host_indices, info)
        # Only after an attach to a running engine, whose options the constructor cannot check.
        if not self._has_logged_missing_chain:
            self._has_logged_missing_chain = True
            log.error("%s", settings.missing_chain(self._config))
        return [False] * len(keys)

    def batch_get_v1(
        self, keys: list[str], host_indices: Tensor, extra_info: ExtraInfo = None
    ) -> list[bool]:
        return self._move("load", pools.KV, keys, host_indices, extra_info)

    def batch_set_v1(
        self, keys: list[str], host_indices: Tensor, extra_info: ExtraInfo = None
    ) -> list[bool]:
        return self._save(pools.KV, keys, host_indices, extra_info)

    def batch_get_v2(
        self, transfers: list[PoolTransfer], extra_info: ExtraInfo = None
    ) -> dict[str, list[bool]]:
        return {
            one.name: self._move("load", one.name, one.keys, one.host_indices, extra_info)
            for one in transfers
        }

    def batch_set_v2(
        self, transfers: list[PoolTransfer], extra_info: ExtraInfo = None
    ) -> dict[str, list[bool]]:
        return {
            one.name: self._save(one.name, one.keys, one.host_indices, extra_info)
            for one in transfers
        }

    def _without_chain(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError('SGLang makes this call only without "interface_v1"')

    get = set = exists = batch_get = batch_set = _without_chain
