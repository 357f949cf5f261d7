"""The connectors' own options, and the checks of vLLM's."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ._vllm import Config, Request, log


@dataclasses.dataclass(frozen=True)
class Options:
    server: str | None = None
    weights_id: str | None = None
    lookup_timeout: float = 1.0
    transfer_timeout: float = 10.0
    handoff_timeout: float = 10.0
    cache_lora: bool = False

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Options:
        defaults = dataclasses.asdict(cls())
        for name, value in given.items():
            if name not in defaults:
                raise ValueError(f"Cairn has no option {name!r}; it has {', '.join(defaults)}")
            if isinstance(defaults[name], bool):
                wanted, fits = "true or false", isinstance(value, bool)
            elif isinstance(defaults[name], float):
                wanted = "a number of seconds above 0, up to 3600"
                fits = type(value) in (int, float) and 0 < value <= 3600
            else:
                wanted, fits = "text", isinstance(value, str) and bool(value)
            if not fits:
                raise ValueError(f"Cairn's option {name!r} must be {wanted}, not {value!r}")
        return cls(**given)

    def covers(self, request: Request) -> bool:
        """vLLM's hashes name an adapter, but do not cover its weights."""
        return self.cache_lora or request.lora_request is None


def _faults_of_any_connector(config: Config) -> Iterator[str]:
    if getattr(config, "weight_transfer_config", None) is not None:
        yield (
            "weights that change while the engine runs would be served the old weights' cache: "
            "remove --weight-transfer-config"
        )


def _faults_of_kv_connector(config: Config) -> Iterator[str]:
    cache, parallel = config.cache_config, config.parallel_config
    if not cache.enable_prefix_caching:
        yield "without prefix caching nothing can be stored: use --enable-prefix-caching"
    # From vLLM 0.35, prefix caching implies this mode.
    mode = getattr(cache, "mamba_cache_mode", "align")
    model = config.model_config
    if mode != "align" and (model.is_hybrid or model.is_attention_free):
        yield f"the Mamba cache mode {mode!r} offers no snapshots: use --mamba-cache-mode align"
    if config.kv_transfer_config.kv_load_failure_policy != "recompute":
        yield (
            "a failed load would fail the user's request: "
            'put "kv_load_failure_policy": "recompute" in --kv-transfer-config'
        )
    if "xxhash" in cache.prefix_caching_hash_algo and "PYTHONHASHSEED" not in os.environ:
        yield (
            f"{cache.prefix_caching_hash_algo} chains have a random root in each process, so no "
            "other would hit: use --prefix-caching-hash-algo sha256, or set PYTHONHASHSEED=0 "
            "for every engine"
        )
    for phase in ("decode", "prefill"):
        if getattr(parallel, f"{phase}_context_parallel_size") > 1:
            yield f"context parallelism is not supported: use --{phase}-context-parallel-size 1"
    if model.enable_sleep_mode:
        yield "sleep mode remaps the memory that Cairn has registered: remove --enable-sleep-mode"
    yield from _faults_of_any_connector(config)


def _refuse(faults: Iterator[str]) -> None:
    if lines := "".join(f"\n- {fault}" for fault in faults):
        raise ValueError(f"Cairn cannot work with these settings:{lines}")


def check_for_kv(config: Config) -> None:
    _refuse(_faults_of_kv_connector(config))


def check_for_encoder(config: Config) -> None:
    _refuse(_faults_of_any_connector(config))


def warn_of_lora(config: Config, options: Options) -> None:
    if config.lora_config is not None and not options.cache_lora:
        log.warning(
            "Cairn skips requests with a LoRA adapter. If an adapter's name always means the "
            'same weights, on every engine, set the option "cache_lora": true.'
        )


def warn_of_retention(interval: int | None, block_tokens: int) -> None:
    if interval == 0:
        log.warning(
            "With a retention interval of 0, Cairn can resume only near the end of a stored "
            "prompt, or at a fork that it has seen twice. Use --prefix-cache-retention-interval "
            "%d, or another multiple of %d.",
            math.ceil(4096 / block_tokens) * block_tokens,
            block_tokens,
        )
