"""The offloading tier's layout. An object is one row of vLLM's CPU tier, which holds one chunk of
one cache group for all ranks."""

import dataclasses
from typing import Any

from ..connector import Layout
from . import _identity as identity
from ._advice import ADVICE
from ._rank_caches import describe_caches, identity_of_caches
from ._settings import Options
from ._vllm import log

# The advice that is left out speaks of the connector's pages, and not of rows.
TIER_ADVICE = {
    name: advice
    for name, advice in ADVICE.items()
    if name not in ("groups", "unit_tokens", "memory")
}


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
    ranks = describe_caches(executor)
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
        **identity_of_caches(config, ranks),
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
