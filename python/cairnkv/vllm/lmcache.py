"""LMCache's connector for vLLM, with keys that say which weights computed a cache.

LMCache's own keys have only the model's name and the request's salt, so `cairnkv.lmcache` refuses
them. docs/lmcache.md shows how to use this connector.
"""

import importlib.metadata
from importlib import import_module
from typing import Any

import cairnkv_vllm_plugin as plugin

from .. import _lmcache_marks as marks
from ..connector import digest_json
from . import _identity as identity
from . import _settings as settings
from ._rank_caches import describe_caches, identity_of_caches
from ._starting_weights import StartingWeights, ways_to_change_weights
from ._vllm import RELEASE, Config, Request, SchedulerOutput, kv, kv_config, log

_LMCACHE = "0.5.7"  # whose request trackers this class relies on
_PREFIX = "cairn."
_UNKNOWN = "unknown"  # an identity under which nothing is stored


def _import_lmcache() -> Any:
    found = importlib.metadata.version("lmcache")
    if found.partition("+")[0].split(".")[:3] != _LMCACHE.split("."):
        raise ImportError(f"CairnLMCacheConnector needs LMCache {_LMCACHE}, and this is {found}")
    try:
        return import_module("lmcache.integration.vllm.lmcache_mp_connector")
    except ImportError as error:
        raise ImportError(
            f"LMCache {found} does not load with vLLM {RELEASE}. Use vLLM 0.33, or CairnConnector "
            f"in place of LMCache. The cause is: {error}"
        ) from error


lmcache: Any = _import_lmcache()


def _parse_options(config: Config) -> settings.Options:
    given = config.kv_transfer_config.kv_connector_extra_config
    ours = {name.removeprefix(_PREFIX): given[name] for name in given if name.startswith(_PREFIX)}
    if others := sorted(ours.keys() - {"weights_id"}):
        raise ValueError(
            f'CairnLMCacheConnector has no option "{_PREFIX}{others[0]}", but only '
            f'"{_PREFIX}weights_id". The other options belong to the adapter in LMCache\'s server.'
        )
    return settings.Options.parse(ours)


def _identity_of(executor: Any, options: settings.Options) -> str:
    config = executor.vllm_config
    fields = identity.of_kv_cache(config, options)
    fields |= identity_of_caches(config, describe_caches(executor))
    for of_vllms_hashes in "hash", "chain_root":  # LMCache has its own
        del fields[of_vllms_hashes]
    parallel = config.parallel_config
    splits = parallel.decode_context_parallel_size, parallel.prefill_context_parallel_size
    return digest_json([fields, splits])


def _marked(model: str, parallel_strategy: Any) -> str:
    return model + (marks.ONE_SERVER if parallel_strategy.n_servers == 1 else marks.SEVERAL_SERVERS)


class CairnLMCacheConnector(lmcache.LMCacheMPConnector):  # type: ignore[misc]
    """vLLM makes one for its scheduler and one for each worker. Only the scheduler's gives
    requests their salts, and the workers get those with their loads and stores."""

    def __init__(self, vllm_config: Config, role: Any, kv_cache_config: Any = None) -> None:
        options = _parse_options(vllm_config)
        settings.refuse(ways_to_change_weights(vllm_config))
        super().__init__(vllm_config, role, kv_cache_config)
        if role == kv.KVConnectorRole.SCHEDULER:
            executor = plugin.find("executor")
            self._identity = _identity_of(executor, options)
            self._weights = StartingWeights(executor)
            adapter = self.scheduler_adapter
            adapter.model_name = _marked(adapter.model_name, adapter.parallel_strategy)
            log.info("Cairn knows this engine's weights and settings as %s", self._identity[:16])

    @classmethod
    def kv_cache_access(cls, kv_transfer_config: Any) -> Any:
        """vLLM assumes this of LMCache's connector, but only under that one's own name."""
        return kv_config.KVCacheAccess.LEGACY_IPC

    def create_lmcache_mp_worker_adapter(self, **arguments: Any) -> Any:
        model = _marked(arguments["model_name"], arguments["parallel_strategy"])
        return super().create_lmcache_mp_worker_adapter(**arguments | {"model_name": model})

    def _identity_for(self, request: Request) -> str:
        """LMCache hashes only token ids. These are all 0 in a prompt of embeddings, and the same
        for all media that arrive later in a streamed input. It also stores within a step, whereas
        an adapter's weights are certain only after it."""
        is_plain = request.prompt_embeds is None and not (request.resumable or request.lora_request)
        return self._identity if is_plain and self._weights.are_in_use else _UNKNOWN

    def _get_or_create_request_tracker(self, request: Request) -> Any:
        known = self.request_trackers.get(request.request_id)
        tracker = super()._get_or_create_request_tracker(request)
        if tracker is not known:
            found = self._identity_for(request)
            tracker.cache_salt = marks.marked_salt(found, request.cache_salt or "")
            if found == _UNKNOWN:
                tracker.max_offload_tokens = 0
        return tracker

    def get_num_new_matched_tokens(
        self, request: Request, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        tokens, is_async = super().get_num_new_matched_tokens(request, num_computed_tokens)
        if tokens and not self._weights.are_in_use:  # its lookup began before the change
            return 0, False
        return tokens, is_async

    def build_connector_meta(self, scheduler_output: SchedulerOutput) -> Any:
        metadata = super().build_connector_meta(scheduler_output)
        if not self._weights.are_in_use:
            # These are of requests from before the change. LMCache waits for their ends, so they
            # cannot be left out.
            for job in metadata.requests:
                if job.direction == "STORE":
                    job.cache_salt = marks.discarded_salt(job.cache_salt)
        return metadata
