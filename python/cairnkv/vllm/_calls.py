"""What the calls that an engine's executor passes to its workers can do to the weights."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..connector._outages import printable

OF_A_BATCH = ("execute_model", "sample_tokens", "take_draft_token_ids")
OF_A_STEP = (*OF_A_BATCH, "execute_dummy_batch")
# The methods of vLLM's worker that write the model's weights.
UPDATES = (
    *("reload_weights", "reset_weights", "update_weights", "finish_weight_update"),
    *("start_weight_update", "start_draft_weight_update"),
)
# The calls of a running engine that leave the model's weights alone.
_HARMLESS = {
    *OF_A_STEP,
    *("get_kv_connector_handshake_metadata", "notify_kv_cache_ready", "get_supported_tasks"),
    *("check_health", "probe_forward", "profile", "get_model_inspection", "save_sharded_state"),
    *("reset_mm_cache", "reset_encoder_cache", "release_late_interaction_query_cache"),
    *("synchronize_device", "flush_aux_output", "set_kv_cache_reclaimable", "wake_up"),
    *("compute_weight_checksums", "has_incomplete_weight_update", "shutdown"),
    *("add_lora", "remove_lora", "pin_lora", "list_loras"),
}


def watch(executor: Any, note: Callable[[Any, Sequence[Any], Mapping[str, Any]], None]) -> None:
    """From now on, `note` gets each call's method and arguments before the workers do."""
    call_workers = executor.collective_rpc

    def watched(
        method: Any,
        timeout: float | None = None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        *more: Any,
        **keywords: Any,
    ) -> Any:
        note(method, args, kwargs or {})
        return call_workers(method, timeout, args, kwargs, *more, **keywords)

    executor.collective_rpc = watched


def keeps_weights(method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """False for any call that is not known to."""
    if method == "sleep":  # level 2 discards the weights
        return [*args, *kwargs.values()] in ([], [1])
    if method == "discard":
        return [*args, *kwargs.values()] == [("kv_cache",)]
    return is_cairns(method) or (isinstance(method, str) and method in _HARMLESS)


def is_cairns(method: Any) -> bool:
    return isinstance(method, str) and method.startswith("cairn_")


def name_of(method: Any) -> str:
    """For the log. A call may pass a function in place of a method's name."""
    return printable(getattr(method, "__name__", method))[:100]
