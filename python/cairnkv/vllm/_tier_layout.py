"""The offloading tier's layout. An object is one row of vLLM's CPU tier, which holds one chunk of
one cache group for all ranks."""

import dataclasses
from importlib import import_module
from typing import Any, NamedTuple

from ..connector import Layout
from . import _identity as identity
from ._advice import ADVICE
from ._memory import dtypes_of, layer_specs
from ._settings import Options
from ._splits import Layers, cache_scales
from ._vllm import log, platforms, torch

# The advice that is left out speaks of the connector's pages, and not of rows.
TIER_ADVICE = {
    name: advice
    for name, advice in ADVICE.items()
    if name not in ("groups", "unit_tokens", "memory")
}


class _RankCache(NamedTuple):
    """What only a worker knows of its part of a row. The sets hold vLLM's numbers of groups."""

    memory: str  # a digest of how it is arranged
    backends: set[str]
    gpu: str | None
    recurrent_groups: set[int]
    groups_beyond_bf16: set[int]


def _describe_cache(worker: Any) -> _RankCache:
    """Runs in each worker."""
    connector = import_module("vllm.distributed.kv_transfer").get_kv_transfer_group()
    cache, layers = connector._kv_cache_config, Layers(worker.vllm_config, ())
    formats, backends, recurrent, beyond_bf16 = [], set(), set(), set()
    for number, group in enumerate(cache.kv_cache_groups):
        for name, spec in layer_specs(group).items():
            backend = layers.backend(name)
            is_quantised = getattr(spec, "kv_quant_mode", 0)
            scales = cache_scales(layers.module(name)) if is_quantised else None
            formats.append((number, name, spec, backend and backend.__name__, scales))
            if hasattr(spec, "dtypes"):
                recurrent.add(number)
            elif backend:
                backends.add(backend.get_name())
            if set(dtypes_of(spec)) != {torch.bfloat16}:
                beyond_bf16.add(number)
    order = [(tensor.layers, tensor.block_stride) for tensor in cache.kv_cache_tensors]
    # A tier cannot see the kernels' block size, which a backend may choose by the GPU.
    gpu = platforms.current_platform.get_device_capability()
    return _RankCache(
        memory=identity.digest([formats, order]),
        backends=backends,
        gpu=f"{gpu.major}.{gpu.minor}" if gpu else None,
        recurrent_groups=recurrent,
        groups_beyond_bf16=beyond_bf16,
    )


def _group(group: Any, chunk_tokens: int, *, is_recurrent: bool) -> dict[str, Any]:
    """vLLM reads a number of whole chunks for a window, and treats chunked attention as one."""
    chunks = group.sliding_window_size_in_chunks
    if chunks is None:
        return {"kind": "attention", "block_tokens": chunk_tokens}
    if is_recurrent:
        return {"kind": "recurrent", "block_tokens": chunk_tokens}
    tokens = chunks * chunk_tokens + 1
    return {"kind": "window", "block_tokens": chunk_tokens, "window_tokens": tokens}


def layout_of(executor: Any, offloading: Any, row_bytes: int, options: Options) -> Layout:
    """`offloading` is vLLM's OffloadingConfig. The layout has its groups, in their order."""
    config, cache = executor.vllm_config, offloading.cache
    ranks: list[_RankCache] = executor.collective_rpc(_describe_cache)
    recurrent = {number for rank in ranks for number in rank.recurrent_groups}
    groups = [
        _group(
            group,
            group.tokens_per_block * cache.blocks_per_chunk,
            is_recurrent=group.group_id in recurrent,
        )
        | {"bytes": row_bytes}
        for group in offloading.groups
    ]
    of_rows = {
        "tensor_parallel_size": offloading.parallel.tp_size,
        "memory": identity.digest([rank.memory for rank in ranks]),
        "attention_backend": " ".join(sorted({name for one in ranks for name in one.backends})),
        "attention_config": identity.digest(config.attention_config),
        "gpu": [rank.gpu for rank in ranks],
        **dataclasses.asdict(cache),
        "canonical_layout": offloading.canonical_layout,
        "replicated_layout": offloading.replicated_layout,
    }
    description = {
        "name": f"{identity.name_of(config)}-tier",
        "identity": identity.of_kv_cache(config, options) | of_rows,
        "unit_tokens": cache.tokens_per_hash,
        "groups": groups,
    }
    kinds = {group["kind"] for group in groups}
    if kinds == {"attention", "recurrent"} and cache.blocks_per_chunk == 1:
        description["align_tokens"] = cache.tokens_per_hash  # vLLM may then offload tails
    if not options.pack:
        return Layout(description)
    beyond_bf16 = {number for rank in ranks for number in rank.groups_beyond_bf16}
    are_bf16 = [group.group_id not in beyond_bf16 for group in offloading.groups]
    return Layout(description).packed(are_bf16, log)
