"""Keeps the offloading tier to the weights with which its engine started.

A tier has no part in the workers, so it cannot compare their weights as the connector does. It
refuses the settings under which they could change unseen, and watches the calls to the workers.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..connector._outages import printable
from ._vllm import Config, envs, log, platforms

# The calls of a running engine that leave the weights alone. Any other counts as a change.
_HARMLESS_CALLS = {
    *("execute_model", "sample_tokens", "take_draft_token_ids", "execute_dummy_batch"),
    *("get_kv_connector_handshake_metadata", "notify_kv_cache_ready", "get_supported_tasks"),
    *("check_health", "probe_forward", "profile", "get_model_inspection", "save_sharded_state"),
    *("reset_mm_cache", "reset_encoder_cache", "release_late_interaction_query_cache"),
    *("synchronize_device", "flush_aux_output", "set_kv_cache_reclaimable", "wake_up"),
    *("compute_weight_checksums", "has_incomplete_weight_update", "list_loras", "shutdown"),
}


def ways_to_change_weights(config: Config) -> Iterator[str]:
    """The settings that the tier refuses, each with its cure."""
    parallel, instead = config.parallel_config, "or use CairnConnector"
    if config.lora_config is not None:
        yield f"a tier cannot see a request's adapter: remove --enable-lora, {instead}"
    if config.weight_transfer_config is not None:
        yield f"a tier cannot identify new weights: remove --weight-transfer-config, {instead}"
    has_local_worker = parallel.distributed_executor_backend in ("uni", "external_launcher")
    if has_local_worker and not envs.VLLM_ENABLE_V1_MULTIPROCESSING:
        yield (
            "the model is in the caller's process, which could change its weights unseen: "
            f"use --distributed-executor-backend mp, {instead}"
        )
    is_users = not parallel.worker_cls.startswith("vllm.")
    if is_users and not platforms.current_platform.is_out_of_tree():
        yield f"your own worker could change its weights unseen: remove --worker-cls, {instead}"


def _keeps_weights(method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if method == "sleep":  # level 2 discards the weights
        return [*args, *kwargs.values()] in ([], [1])
    if method == "discard":
        return [*args, *kwargs.values()] == [("kv_cache",)]
    return isinstance(method, str) and method in _HARMLESS_CALLS


class StartingWeights:
    """`are_in_use` turns false for good before the workers get a call that may change them."""

    def __init__(self, executor: Any) -> None:
        self.are_in_use = True
        self._call_workers, executor.collective_rpc = executor.collective_rpc, self._watch

    def _watch(
        self,
        method: Any,
        timeout: float | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *more: Any,
        **keywords: Any,
    ) -> Any:
        if self.are_in_use and not _keeps_weights(method, args, kwargs or {}):
            self.are_in_use = False
            log.warning(
                "The call %s may change vLLM's weights, so Cairn's tier loads and saves nothing "
                "until the engine is restarted. CairnConnector can follow new weights.",
                printable(getattr(method, "__name__", method))[:100],
            )
        return self._call_workers(method, timeout, args, kwargs, *more, **keywords)
