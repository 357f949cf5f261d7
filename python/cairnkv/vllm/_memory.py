"""Finds where each block's bytes lie in a worker's cache tensors, shard by shard."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .. import PagedBuffer
from . import _identity as identity
from ._messages import ShardInfo
from ._splits import Layers, Split, UnknownSplitError, cache_scales
from ._vllm import Config, Tensor, platforms, torch

# What a spec says of one rank's page, and not of a shard.
_FIELDS_OF_A_RANK = {
    *("num_kv_heads", "shapes", "component_specs", "page_size_padded", "block_stride_alignment"),
}


def layer_specs(group: Any) -> dict[str, Any]:
    if hasattr(group, "kv_cache_specs"):  # from vLLM 0.35
        return dict(group.kv_cache_specs)
    mixed = getattr(group.kv_cache_spec, "kv_cache_specs", {})
    return {name: mixed.get(name, group.kv_cache_spec) for name in group.layer_names}


def dtypes_of(spec: Any) -> list[Any]:
    return list(filter(None, getattr(spec, "dtypes", None) or [getattr(spec, "dtype", None)]))


def _gpu_generation(specs: dict[str, Any], view: Tensor) -> str | None:
    """One backend arranges a quantised page differently on each chip, as FlashInfer does NVFP4."""
    if not any(
        getattr(spec, "kv_quant_mode", 0) or any(dtype.itemsize < 2 for dtype in dtypes_of(spec))
        for spec in specs.values()
    ):
        return None
    capability = platforms.current_platform.get_device_capability(view.device.index or 0)
    return f"{capability.major}.{capability.minor}" if capability else None


def _by_block(layer: str, view: Tensor, spec: Any) -> Tensor:
    """vLLM's view is [kernel block, head, state, content], and a block may be several of those."""
    if getattr(view, "ndim", 0) != 4 or spec.num_states % view.shape[2]:
        raise ValueError(f"Cairn does not know how vLLM has arranged the cache of {layer}")
    return view.unflatten(0, (-1, spec.num_states // view.shape[2]))


class _Page(NamedTuple):
    """A layer of a `PagedBuffer`."""

    address: int
    stride: int
    page_bytes: int
    row_bytes: int
    row_stride: int

    def end(self, block_count: int) -> int:
        last_row = (self.page_bytes // self.row_bytes - 1) * self.row_stride
        return self.address + (block_count - 1) * self.stride + last_row + self.row_bytes


def _pages(blocks: Tensor) -> Iterator[_Page]:
    """A block's bytes in the order of their addresses. Padding is left out."""
    item = blocks.element_size()
    axes = [(1, item)]  # each one's stride and size, from the innermost; neighbours are joined
    for stride, size in sorted(zip(blocks.stride()[1:], blocks.shape[1:], strict=True)):
        if stride * item == math.prod(axes[-1]):
            axes[-1] = axes[-1][0], axes[-1][1] * size
        elif size > 1:
            axes.append((stride * item, size))
    (_, row_bytes), *outer = axes
    block_stride = blocks.stride(0) * item
    row_stride, rows = outer.pop(0) if outer and outer[0][0] < block_stride else (row_bytes, 1)
    addresses = [blocks.data_ptr()]
    for stride, size in outer:
        addresses = [address + i * stride for i in range(size) for address in addresses]
    for address in addresses:
        yield _Page(address, block_stride, rows * row_bytes, row_bytes, row_stride)


def _order(blocks: Tensor) -> Any:
    """The strides themselves depend on how many blocks and heads this rank has."""
    return blocks.shape[1:], sorted(
        (a for a in range(1, 5) if blocks.shape[a] > 1), key=blocks.stride
    )


class Range(NamedTuple):
    first: int
    end: int
    storage: int  # its address, which tells neighbouring allocations apart


class _Layer:
    """One layer's cache on this rank. If its split is unknown, every rank's page is a shard."""

    def __init__(self, name: str, spec: Any, view: Tensor, layers: Layers, ranks: int) -> None:
        self.blocks, self.why_unknown = _by_block(name, view, spec), ""
        try:
            self.split = layers.split(name, spec, self.blocks)
        except UnknownSplitError as error:
            self.split = Split.of_whole_page(self.blocks, units=ranks)
            self.why_unknown = f"Cairn cannot tell how {name} is split among ranks, as {error}"
        backend = layers.backend(name)
        left_out = () if self.why_unknown else _FIELDS_OF_A_RANK
        names = (field.name for field in dataclasses.fields(spec) if field.name not in left_out)
        scales = cache_scales(layers.module(name)) if getattr(spec, "kv_quant_mode", 0) else None
        fields = {field: getattr(spec, field) for field in names}
        self.is_bf16 = set(dtypes_of(spec)) == {torch.bfloat16}
        self.format = name, fields, backend and backend.__name__, scales
        if hasattr(spec, "dtypes"):
            dtypes = (str(dtype).removeprefix("torch.") for dtype in spec.dtypes)
            options = "mamba_cache_dtype", "mamba_ssm_cache_dtype"
            self.settings = set(zip(options, dtypes, strict=False))
        else:
            self.settings = {("attention_backend", backend.get_name())} if backend else set()
            # The CPU's backend arranges the keys for the instructions that it has chosen.
            if isa := getattr(layers.module(name), "isa", None):
                self.settings.add(("cpu_attention_isa", isa))


class GroupMemory:
    """One group's layers on this rank. `buffers` has one for each of the rank's shards."""

    def __init__(
        self, layers: list[_Layer], gpu: str | None, block_count: int, ranks: int, wanted: int
    ) -> None:
        shards = math.lcm(*(layer.split.shard_count(wanted) for layer in layers))
        self.buffers: list[PagedBuffer] = []
        self.ranges: list[Range] = []
        for index in range(max(shards // ranks, 1)):
            slices = [list(one.split.slices(one.blocks, ranks, shards, index)) for one in layers]
            pages = []
            for view in (view for views in slices for view in views):
                for page in _pages(view):
                    pages.append(page)
                    storage = view.untyped_storage().data_ptr()
                    self.ranges.append(Range(page.address, page.end(block_count), storage))
            self.buffers.append(PagedBuffer(pages, block_count))
        # All shards are arranged alike, so the last one's slices stand for them.
        orders = [[_order(view) for view in views] for views in slices]
        self.shard_info = ShardInfo(
            object_bytes=self.buffers[0].block_bytes,
            shards=len(self.buffers),
            replicas=max(ranks // shards, 1),
            memory=identity.digest([[layer.format for layer in layers], orders]),
            settings=frozenset(setting for layer in layers for setting in layer.settings),
            gpu=gpu,
            why_unknown=next(filter(None, (layer.why_unknown for layer in layers)), ""),
            is_bf16=all(layer.is_bf16 for layer in layers),
        )


def merge_ranges(groups: Iterable[GroupMemory]) -> list[Range]:
    """The memory in use. A tensor's storage may go on into addresses that are not mapped."""
    merged: list[Range] = []
    for one in sorted(one for memory in groups for one in memory.ranges):
        last = merged[-1] if merged else None
        if last and (one.first < last.end or (one.first, one.storage) == (last.end, last.storage)):
            merged[-1] = last._replace(end=max(last.end, one.end))
        else:
            merged.append(one)
    return merged


def find_memory(
    config: Config, cache_config: Any, views: dict[str, Tensor], layers: Layers, shards: int
) -> dict[int, GroupMemory]:
    """By vLLM's group, for those that can be stored and have a layer on this rank. `shards` is the
    option of that name, or 0."""
    ranks, block_count = config.parallel_config.tensor_parallel_size, cache_config.num_blocks
    # A layer that reads another's cache is listed in the group, but has no memory of its own.
    owners = {layer for tensor in cache_config.kv_cache_tensors for layer in tensor.layers}
    found = {}
    for number in cache_config.prefix_cacheable_group_ids:
        specs = layer_specs(cache_config.kv_cache_groups[number])
        specs = {name: spec for name, spec in sorted(specs.items()) if name in owners}
        own = {name: _Layer(name, spec, views[name], layers, ranks) for name, spec in specs.items()}
        for name, layer in own.items():
            if layer.blocks.shape[0] < block_count:
                raise ValueError(f"vLLM's cache of {name} lacks some of its {block_count} blocks")
            if shards and layer.why_unknown:
                raise ValueError(
                    f'{layer.why_unknown}. Remove the option "shards". This engine then shares '
                    "only with engines of the same --tensor-parallel-size."
                )
        if own:
            gpu = _gpu_generation(specs, views[min(specs)])
            found[number] = GroupMemory(
                list(own.values()), gpu, block_count, ranks, shards or ranks
            )
    return found
