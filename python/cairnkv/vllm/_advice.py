"""Tells the operator which settings would let two engines share a cache."""

import json
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

# This engine's layout, and another of the same name, which any client may have opened.
Description: TypeAlias = dict[str, Any]

# For each field of the identity, how the other engine's value is given to this one.
_SETTINGS = {
    "vllm": "vLLM {}",
    "dtype": "--dtype {}",
    "quantization": "--quantization {}",
    "quantization_config": "--quantization-config {}",
    "rope_length": "--max-model-len {}",
    "tensor_parallel_size": "--tensor-parallel-size {}",
    "pipeline_parallel_size": "--pipeline-parallel-size {}",
    "attention_backend": "--attention-backend {}",
    "cache_dtype": "--kv-cache-dtype {}",
    "mamba_cache_dtype": "--mamba-cache-dtype {}",
    "mamba_ssm_cache_dtype": "--mamba-ssm-cache-dtype {}",
    "kv_cache_layout": "VLLM_KV_CACHE_LAYOUT={}",
    "conv_state_layout": "VLLM_SSM_CONV_STATE_LAYOUT={}",
    "hash": "--prefix-caching-hash-algo {}",
    "use_replayssm": "--use-replayssm",
    "kv_sharing_fast_prefill": "--kv-sharing-fast-prefill",
    "disable_sliding_window": "--disable-sliding-window",
    "indexer_kv_dtype": "--attention-config.indexer_kv_dtype {}",
    "use_non_causal": "--attention-config.use_non_causal {}",
}
# A layout has only a digest of these, so their values cannot be named.
_DIGESTS = {
    "chain_root": "PYTHONHASHSEED and --prefix-caching-hash-algo",
    "config": "config.json and --hf-overrides",
    "multimodal": "--mm-processor-kwargs and --media-io-kwargs",
    "draft": "--speculative-config",
}


def _field(layout: Description, name: str) -> Any:
    identity = layout["identity"]
    return identity.get(name) if isinstance(identity, dict) else None


def _setting(name: str, ours: Description, theirs: Description) -> str:
    own, other = _field(ours, name), _field(theirs, name)
    if own == other:  # the field of that name that differs is a draft's
        return ""
    engine, value = ("this", other) if other else ("the other", own)
    text = value if isinstance(value, str) else json.dumps(value)
    return f"Start {engine} engine with {_SETTINGS[name].format(text)}."


def _weights(ours: Description, theirs: Description) -> str:
    for layout in (theirs, ours):
        kind, _, name = str(_field(layout, "weights")).partition(":")
        if kind == "id":
            return f'If their weights are the same, give both the option "weights_id": "{name}".'
    return ""


def _shards(ours: Description, theirs: Description) -> str:
    counts = [_field(layout, "shards") for layout in (ours, theirs)]
    is_unsplit = any(_field(layout, "tensor_parallel_size") for layout in (ours, theirs))
    if is_unsplit or not isinstance(counts[1], int):
        return ""
    return f'Give both engines the option "shards": {math.lcm(*counts)}.'


def _block_size(layout: Description) -> int:
    """The value of --block-size. A hybrid's recurrent groups have it, and others may differ."""
    groups = layout["groups"]
    chosen = [group for group in groups if group["kind"] == "recurrent"] or groups
    return int(min(group.get("block_tokens", 0) for group in chosen))


def _blocks(ours: Description, theirs: Description) -> str:
    """vLLM enlarges a block in which a recurrent state would not fit, so the larger one holds."""
    sizes = {_block_size(ours), _block_size(theirs)}
    return f"Give both engines --block-size {max(sizes)}." if len(sizes) > 1 else ""


def _groups(ours: Description, theirs: Description) -> str:
    packs = {any("pack" in group for group in layout["groups"]) for layout in (ours, theirs)}
    packing = 'Give both engines the same option "pack".' if len(packs) > 1 else ""
    return f"{_blocks(ours, theirs)} {packing}".strip()


def _match_unit(ours: Description, theirs: Description) -> str:
    for layout in (theirs, ours):
        if (unit := layout.get("unit_tokens", 0)) != _block_size(layout):
            return f"Give both engines --prefix-match-unit {unit}."
    return ""


def _memory(ours: Description, theirs: Description) -> str:
    """Most other fields change this digest too, and then explain it."""
    others = (name for name in ours["identity"] if name != "memory")
    if any(_field(ours, name) != _field(theirs, name) for name in others) or _blocks(ours, theirs):
        return ""
    return (
        "Their pages are arranged differently: give both engines the same "
        "--tensor-parallel-size, --kv-cache-dtype-skip-layers and VLLM_PP_LAYER_PARTITION."
    )


ADVICE: dict[str, str | Callable[[Description, Description], str]] = {
    **{name: partial(_setting, name) for name in _SETTINGS},
    **{name: f"Give every engine the same {settings}." for name, settings in _DIGESTS.items()},
    "weights": _weights,
    "shards": _shards,
    "groups": _groups,
    "unit_tokens": _match_unit,
    "memory": _memory,
}
