"""The connectors' own options, and the checks of vLLM's."""

import dataclasses
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

from .. import connector
from ._vllm import Config, configs

SHARDS_MAX = 256  # above any TP size; a rank describes each of its shards when it starts


@dataclasses.dataclass(frozen=True)
class Options(connector.Options):
    handoff_timeout: float = 10.0
    snapshot_tokens: int = 16384
    save_generated: bool = False
    cache_lora: bool = True
    shards: int = 0  # 0 stands for the engine's own TP size


def why_weights_are_unknown(config: Config) -> str | None:
    """Why an engine's own tensors do not tell which weights it computes with."""
    parallel = config.parallel_config
    if parallel.enable_eplb:
        return "--enable-eplb moves the experts between ranks"
    if parallel.data_parallel_size > 1 and config.model_config.is_moe:
        return "other data-parallel engines hold some of the experts"
    return None


def _faults_of_any_connector(config: Config) -> Iterator[str]:
    if config.weight_transfer_config is not None and (reason := why_weights_are_unknown(config)):
        yield f"new weights could not be told apart, as {reason}: remove --weight-transfer-config"


def _faults_of_kv_connector(config: Config, options: Options) -> Iterator[str]:
    cache, parallel = config.cache_config, config.parallel_config
    if not cache.enable_prefix_caching:
        yield "without prefix caching nothing can be stored: use --enable-prefix-caching"
    # From vLLM 0.35, prefix caching implies this mode.
    mode = getattr(cache, "mamba_cache_mode", "align")
    model = config.model_config
    if mode != "align" and (model.is_hybrid or model.is_attention_free):
        yield f"the Mamba cache mode {mode!r} offers no snapshots: use --mamba-cache-mode align"
    if "xxhash" in cache.prefix_caching_hash_algo and "PYTHONHASHSEED" not in os.environ:
        yield (
            f"{cache.prefix_caching_hash_algo} chains have a random root in each process, so no "
            "other would hit: use --prefix-caching-hash-algo sha256, or set PYTHONHASHSEED=0 "
            "for every engine"
        )
    for phase in ("decode", "prefill"):
        if getattr(parallel, f"{phase}_context_parallel_size") > 1:
            yield f"context parallelism is not supported: use --{phase}-context-parallel-size 1"
    if options.shards > SHARDS_MAX:
        yield (
            f'the option "shards" may be at most {SHARDS_MAX}: use the smallest multiple of every '
            "engine's --tensor-parallel-size"
        )
    elif options.shards % (ranks := parallel.tensor_parallel_size):
        yield (
            f"{ranks} ranks cannot each hold whole shards of {options.shards}: give every engine "
            f'the option "shards": {math.lcm(ranks, options.shards)}'
        )
    yield from _faults_of_any_connector(config)


def _faults_of_parent(parent: Any, own: Any) -> Iterator[str]:
    """vLLM reads these settings only at the top level, which a child cannot change."""
    if parent.kv_load_failure_policy != "recompute":
        yield (
            "a failed load would fail the user's request: put "
            f'"kv_load_failure_policy": "recompute" beside "kv_connector": "{parent.kv_connector}"'
        )
    if own.is_kv_consumer and not parent.is_kv_consumer:
        yield (
            "a running step could write to the blocks of a load: "
            f'put "kv_role": "kv_both" beside "kv_connector": "{parent.kv_connector}"'
        )


def _faults_of_tier(config: Config) -> Iterator[str]:
    """A tier saves whatever reaches vLLM's CPU tier, so nothing else may load bytes for vLLM."""
    transfer, reason = config.kv_transfer_config, "could load the cache of other weights"
    if transfer.kv_connector != "OffloadingConnector":
        yield f"another connector {reason}: use OffloadingConnector alone, or use CairnConnector"
    elif len(transfer.kv_connector_extra_config["secondary_tiers"]) > 1:
        yield f'another tier {reason}: leave only CairnTier in "secondary_tiers"'
    # Each machine has a CPU tier of its own, and a tier would store only the scheduler's.
    parallel = config.parallel_config
    if parallel.nnodes_within_dp > 1 or parallel.distributed_executor_backend == "ray":
        yield (
            "a tier cannot reach the cache of ranks on other machines: keep each engine on one, "
            "with --distributed-executor-backend mp, or use CairnConnector"
        )


def refuse(faults: Iterator[str]) -> None:
    if lines := "".join(f"\n- {fault}" for fault in faults):
        raise ValueError(f"Cairn cannot work with these settings:{lines}")


def check_for_kv(config: Config, options: Options) -> None:
    refuse(_faults_of_kv_connector(config, options))


def check_for_tier(config: Config, options: Options, more: Iterator[str]) -> None:
    refuse(itertools.chain(_faults_of_kv_connector(config, options), _faults_of_tier(config), more))


def check_parent(config: Config) -> bool:
    """Returns whether the connector is nested in another. Only a worker can tell: a child gets a
    copy of the configuration, and vLLM makes the original current only there."""
    own, top = config.kv_transfer_config, configs.get_current_vllm_config().kv_transfer_config
    is_nested = bool(top.kv_connector != own.kv_connector)
    if is_nested:
        refuse(_faults_of_parent(top, own))
    return is_nested


def check_for_encoder(config: Config) -> None:
    refuse(_faults_of_any_connector(config))
