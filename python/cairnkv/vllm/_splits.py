"""Tells how vLLM splits a layer's cache among the tensor-parallel ranks.

A wrong slice would give a fluent wrong answer. So only the classes and formats that are listed here
count as known, by their exact names.
"""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ._vllm import Config, Tensor, mamba_utils

# The axes of a layer's blocks are [block, kernel block, head, state, content].
_HEADS, _CONTENT = 2, 4

_ATTENTION_SPECS = {
    *("AttentionSpec", "FullAttentionSpec", "SlidingWindowSpec", "ChunkedLocalAttentionSpec"),
}
# These keep all of a KV head's bytes within that head's part of the page.
_BACKENDS = re.compile(
    r"(ChunkedLocalAttention_\d+_)?"
    r"((Flash|Triton)Attention(DiffKV)?|FlashInfer|FlexAttention|CPUAttention)Backend"
)
_PLAIN_FORMATS = {"NONE", "FP8_PER_TENSOR"}
# For each kind of recurrent layer, its classes.
_STATES = {
    "mamba1": ("MambaMixer",),
    "mamba2": ("MambaMixer2",),
    "delta": (
        *("QwenGatedDeltaNetAttention", "Qwen3_5GatedDeltaNetAttention"),
        *("OlmoHybridGatedDeltaNetAttention", "KimiGatedDeltaNetAttention"),
        *("KimiK3DeltaAttention", "BailingMoeV3KimiDeltaAttention", "Glm5NextLinearAttention"),
    ),
    "conv": ("ShortConv",),
    "linear": ("MiniMaxText01LinearAttention", "BailingMoELinearAttention"),
}


class UnknownSplitError(ValueError):
    """Its text says what is unknown about the layer."""


class Part(NamedTuple):
    """A stretch of a rank's page. The whole model has `units` of it, such as KV heads. Each rank
    holds the next equal run of them, or, if there are more ranks, neighbours hold the same one."""

    length: int  # on this rank, along the split's axis
    units: int


class Split(NamedTuple):
    """A page is its parts, one after another along the axis."""

    axis: int
    parts: list[Part]

    @classmethod
    def of_whole_page(cls, blocks: Tensor, units: int) -> "Split":
        return cls(_CONTENT, [Part(blocks.shape[_CONTENT], units)])

    def shard_count(self, wanted: int) -> int:
        """How many of the `wanted` shards would differ from each other."""
        return math.lcm(*(math.gcd(part.units, wanted) for part in self.parts))

    def slices(self, blocks: Tensor, ranks: int, shards: int, index: int) -> Iterator[Tensor]:
        """The views that make up this rank's shard number `index`, of `shards` on all ranks."""
        own_shards, start = max(shards // ranks, 1), 0
        for part in self.parts:
            pieces = max(math.gcd(part.units, shards) // ranks, 1)
            length = part.length // pieces
            yield blocks.narrow(self.axis, start + index * pieces // own_shards * length, length)
            start += part.length


def is_replicated(spec: Any) -> bool:
    """Whether vLLM says that every rank holds the whole cache, as with MLA."""
    return getattr(spec, "tp_replicated", False) or getattr(spec, "max_tp_shards", None) == 1


def cache_scales(module: Any) -> list[float]:
    """What this rank divides keys and values by, when it quantises them."""
    scales = (getattr(module, name, None) for name in ("_k_scale", "_v_scale"))
    return [value for scale in scales if scale is not None for value in scale.flatten().tolist()]


class Layers:
    """The modules of a worker's models."""

    def __init__(self, config: Config, models: Iterable[Any]) -> None:
        self._ranks: int = config.parallel_config.tensor_parallel_size
        self._modules: dict[str, Any] = config.compilation_config.static_forward_context
        parents = (module for model in models if model is not None for module in model.modules())
        self._parents = {id(child): parent for parent in parents for child in parent.children()}

    def module(self, layer: str) -> Any:
        return self._modules.get(layer)

    def backend(self, layer: str) -> Any:
        """Backends order the bytes of a page differently, under the same shape."""
        module = self.module(layer)
        return module.get_attn_backend() if hasattr(module, "get_attn_backend") else None

    def split(self, layer: str, spec: Any, blocks: Tensor) -> Split:
        """Raises `UnknownSplitError`."""
        if is_replicated(spec):
            return Split.of_whole_page(blocks, units=1)
        if type(spec).__name__ in _ATTENTION_SPECS:
            self._check_format(layer, spec, blocks)
            return Split(_HEADS, [Part(spec.num_kv_heads, self._total_heads(layer, spec))])
        if type(spec).__name__ != "MambaSpec":
            raise UnknownSplitError(f"its cache is a {type(spec).__name__}")
        parts = list(self._state_parts(self.module(layer), spec))
        if blocks.shape[1:] != (1, 1, 1, sum(part.length for part in parts)):
            raise UnknownSplitError("its states do not fill its page")
        return Split(_CONTENT, parts)

    def _check_format(self, layer: str, spec: Any, blocks: Tensor) -> None:
        backend = getattr(self.backend(layer), "__name__", "not known")
        if not _BACKENDS.fullmatch(backend):
            raise UnknownSplitError(f"its attention backend is {backend}")
        if spec.kv_quant_mode.name not in _PLAIN_FORMATS:
            raise UnknownSplitError(f"its cache is quantised as {spec.kv_quant_mode.name}")
        if spec.state_content_bytes is not None or blocks.shape[_HEADS] != spec.num_kv_heads:
            raise UnknownSplitError("its backend packs the KV heads in a way of its own")
        if spec.kv_quant_mode and len(cache_scales(self.module(layer))) != 2:
            raise UnknownSplitError("its quantised cache has a scale for each KV head")

    def _total_heads(self, layer: str, spec: Any) -> int:
        """A spec has only this rank's heads, and layers and drafts need not have as many as the
        model's configuration says. The projection that computes the keys knows."""
        parent = self._parents.get(id(self.module(layer)))
        siblings = parent.children() if parent is not None else ()
        unwrapped = (getattr(sibling, "base_layer", sibling) for sibling in siblings)  # from LoRA
        found = [one for one in unwrapped if type(one).__name__ == "QKVParallelLinear"]
        if len(found) != 1:
            raise UnknownSplitError("its keys do not come from one QKVParallelLinear")
        (qkv,) = found
        expected = self._ranks, spec.num_kv_heads, spec.head_size
        if (qkv.tp_size, qkv.num_kv_heads, qkv.head_size) != expected:
            raise UnknownSplitError("its KV heads are not dealt out to all ranks in the usual way")
        return int(qkv.total_num_kv_heads)

    def _state_parts(self, module: Any, spec: Any) -> Iterator[Part]:
        """In bytes. A page holds the convolution state and then the temporal one."""
        name = type(module).__name__
        kind = next((kind for kind, classes in _STATES.items() if name in classes), None)
        if kind is None:
            raise UnknownSplitError(f"its state belongs to a {name}")
        if len(spec.shapes) != (1 if kind in ("conv", "linear") else 2):
            raise UnknownSplitError("it has extra states, as with ReplaySSM or an 8-bit state")
        temporal = spec.shapes[-1]
        if kind != "linear":
            is_by_channel = mamba_utils.is_conv_state_dim_first()
            channels, tokens = spec.shapes[0] if is_by_channel else spec.shapes[0][::-1]
            channel_bytes = spec.dtypes[0].itemsize * (tokens if is_by_channel else 1)
            for _ in range(1 if is_by_channel else tokens):
                for part in self._channels(kind, module, channels, temporal):
                    yield part._replace(length=part.length * channel_bytes)
        if kind != "conv":
            # Its heads are its outermost axis, so any equal run of its elements can be a shard.
            elements = math.prod(temporal)
            yield Part(elements * spec.dtypes[-1].itemsize, elements * self._ranks)

    def _channels(self, kind: str, module: Any, channels: int, temporal: Any) -> list[Part]:
        """A convolution state joins several projections, and each is split by itself."""
        if kind in ("mamba1", "conv"):
            return [Part(channels, channels * self._ranks)]
        values = temporal[0] * temporal[1]
        keys = (channels - values) // 2
        value = Part(values, values * self._ranks)
        if kind == "delta":
            key = Part(keys, keys * self._ranks)
            return [key, key, value]  # Q, K and V
        groups = module.norm.n_groups  # the mixer's own number counts each rank's copy
        if keys != max(groups // self._ranks, 1) * temporal[2]:
            raise UnknownSplitError("its groups are not dealt out to the ranks in the usual way")
        return [value, Part(keys, groups), Part(keys, groups)]  # x, B and C
