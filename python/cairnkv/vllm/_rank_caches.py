"""Asks the workers how their caches are arranged, for parts of Cairn that store what other code has
copied out of those caches."""

from importlib import import_module
from typing import Any, NamedTuple

from . import _identity as identity
from ._memory import dtypes_of, layer_specs
from ._splits import Layers, cache_scales
from ._vllm import Config, platforms, relying_on, torch


class RankCache(NamedTuple):
    """What only a worker knows of its cache. The sets hold vLLM's numbers of groups."""

    memory: str  # a digest of how it is arranged
    backends: set[str]
    gpu: str | None
    recurrent_groups: set[int]
    groups_beyond_bf16: set[int]


def _describe_cache(worker: Any) -> RankCache:
    """Runs in each worker."""
    with relying_on("description of a worker's cache"):
        connector = import_module("vllm.distributed.kv_transfer").get_kv_transfer_group()
        cache = connector._kv_cache_config
    layers = Layers(worker.vllm_config, ())
    formats, backends, recurrent, beyond_bf16 = [], set(), set(), set()
    for number, group in enumerate(cache.kv_cache_groups):
        for name, spec in layer_specs(group).items():
            backend = layers.backend(name)
            is_quantised = getattr(spec, "kv_quant_mode", 0)
            scales = cache_scales(layers.module(name)) if is_quantised else None
            isa = getattr(layers.module(name), "isa", None)  # decides how a CPU arranges the keys
            formats.append((number, name, spec, backend and backend.__name__, scales, isa))
            if hasattr(spec, "dtypes"):
                recurrent.add(number)
            elif backend:
                backends.add(backend.get_name())
            if set(dtypes_of(spec)) != {torch.bfloat16}:
                beyond_bf16.add(number)
    order = [(tensor.layers, tensor.block_stride) for tensor in cache.kv_cache_tensors]
    # The kernels' block size cannot be seen from here, and a backend may choose it by the GPU.
    gpu = platforms.current_platform.get_device_capability()
    return RankCache(
        memory=identity.digest([formats, order]),
        backends=backends,
        gpu=f"{gpu.major}.{gpu.minor}" if gpu else None,
        recurrent_groups=recurrent,
        groups_beyond_bf16=beyond_bf16,
    )


def describe_caches(executor: Any) -> list[RankCache]:
    return list(executor.collective_rpc(_describe_cache))


def identity_of_caches(config: Config, ranks: list[RankCache]) -> dict[str, Any]:
    return {
        "memory": identity.digest([rank.memory for rank in ranks]),
        "attention_backend": " ".join(sorted({name for one in ranks for name in one.backends})),
        "attention_config": identity.digest(config.attention_config),
        "gpu": [rank.gpu for rank in ranks],
    }
