"""Describes each of SGLang's host pools as one group of a layout, and as a paged buffer."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .. import PagedBuffer
from ._sglang import Config, HostPool, Tensor, context, torch

KV, WINDOW, MAMBA = "kv", "swa", "mamba"
_KINDS = {KV: "attention", WINDOW: "window", MAMBA: "recurrent"}
# By exact class, because a subclass may keep more bytes for a page, or move its pages.
_CLASSES = {
    *("MHATokenToKVPoolHost", "AsymmetricMHATokenToKVPoolHost", "MLATokenToKVPoolHost"),
    "MambaPoolHost",
}
_GEOMETRY = (
    *("layout", "storage_format_tag", "start_layer", "end_layer", "layer_num"),
    *("head_num", "head_dim", "v_head_dim", "kv_cache_dim"),
    *("num_mamba_layers", "temporal_state_shape", "conv_state_shapes"),
)


@dataclass(frozen=True)
class Pool:
    """A host pool as this rank sees it."""

    group: dict[str, Any]  # its entry in the layout
    geometry: dict[str, Any]  # for the layout's identity
    shard: int
    buffer: PagedBuffer
    tensors: list[Tensor]
    page_slots: int

    @property
    def is_bf16(self) -> bool:
        return all(tensor.dtype == torch.bfloat16 for tensor in self.tensors)

    def resumable_pages(self, present: Iterable[object]) -> Iterator[int]:
        """Given which pages are stored, the numbers of pages after which this pool can resume."""
        needed = 1 if self.group["kind"] == "recurrent" else math.inf
        if "window_tokens" in self.group:
            needed = math.ceil((self.group["window_tokens"] - 1) / self.group["block_tokens"])
        run = 0
        for count, is_present in enumerate(present, 1):
            run = run + 1 if is_present else 0
            if run >= min(count, needed):
                yield count

    def blocks(self, host_indices: Tensor) -> list[int]:
        """SGLang names every slot of a page, and Cairn only the page."""
        return [slot // self.page_slots for slot in host_indices[:: self.page_slots].tolist()]


def refusal_of(name: str, host: HostPool) -> ValueError:
    return ValueError(
        f"Cairn stores attention, MLA, window and Mamba pools, and not this engine's pool "
        f"{str(name)!r} ({type(host).__name__}). Run this model without Cairn, or without the "
        "feature that adds the pool."
    )


def _pieces(name: str, host: HostPool, tensors: list[Tensor]) -> list[tuple[int, int, int]]:
    """The (address, stride, bytes) of each piece of a page."""
    if name == MAMBA:
        # Its get_page_buffer_meta() refuses the models that keep further states in a slot.
        return [(one.data_ptr(), one.stride(0) * one.itemsize, one[0].nbytes) for one in tensors]
    page = torch.arange(host.page_size)
    first, sizes = host.get_page_buffer_meta(page)
    second, _ = host.get_page_buffer_meta(page + host.page_size)
    return [(a, b - a, size) for a, b, size in zip(first, second, sizes, strict=True)]


def _window_tokens() -> int:
    """SGLang keeps this many tokens, or one fewer, and Cairn's rule asks for one fewer."""
    tokens = context.process_model_config().sliding_window_size
    if not isinstance(tokens, int) or tokens < 1:
        raise ValueError(f"Cairn cannot tell the length of this model's window from {tokens!r}")
    return tokens


def describe(name: str, host: HostPool, page_tokens: int, config: Config) -> Pool | None:
    """Returns None for a pool without layers, which a stage of a pipeline may have."""
    if name not in _KINDS or type(host).__name__ not in _CLASSES:
        raise refusal_of(name, host)
    tensors = [tensor for tensor in host.get_hybrid_pool_buffer() if tensor.numel()]
    if not tensors:
        return None
    buffer = PagedBuffer(_pieces(name, host, tensors), host.size // host.page_size)
    # All ranks of an MLA model have the same pages, which the first stores. Their states differ.
    is_sharded = name == MAMBA or not config.is_rank_replicated
    group = {
        "kind": _KINDS[name],
        "block_tokens": page_tokens,
        "shards": config.tp_size if is_sharded else 1,
        "bytes": buffer.block_bytes,
        **({"window_tokens": _window_tokens()} if name == WINDOW else {}),
    }
    geometry = {field: str(getattr(host, field)) for field in _GEOMETRY if hasattr(host, field)}
    geometry["dtypes"] = " ".join(str(tensor.dtype) for tensor in tensors)
    shard = config.tp_rank if is_sharded else 0
    return Pool(group, geometry, shard, buffer, tensors, host.page_size)
