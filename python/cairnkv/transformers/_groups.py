"""Maps the layers of a DynamicCache to the groups of a layout, and back.

A block has the keys and then the values of each of its group's layers, as [token, head, channel].
Any run of tokens is then one piece of memory, so a get writes straight into the cache's tensors.
A snapshot has every convolution state and recurrent state.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import torch

from ._model import DynamicCache, Tensor

# By layer, the keys and values of each update, as [row, token, head, channel].
Updates: TypeAlias = dict[int, list[tuple[Tensor, Tensor]]]

STATE_KINDS = ("conv_states", "recurrent_states")


def _copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


@contextlib.contextmanager
def recording(cache: DynamicCache) -> Iterator[Updates]:
    """Copies what the model adds to attention layers, since a sliding one drops most at once."""
    updates: Updates = {}

    def wrap(index: int, layer: Any) -> None:
        update = layer.update

        def record(keys: Tensor, values: Tensor, *rest: Any, **named: Any) -> Any:
            if keys is not None:
                added = _copy(keys.transpose(1, 2)), _copy(values.transpose(1, 2))
                updates.setdefault(index, []).append(added)
            return update(keys, values, *rest, **named)

        layer.update = record

    wrapped = {index: layer for index, layer in enumerate(cache.layers) if hasattr(layer, "update")}
    for index, layer in wrapped.items():
        wrap(index, layer)
    try:
        yield updates
    finally:
        for layer in wrapped.values():
            del layer.update


def row_updates(updates: Updates, row: int) -> Updates:
    return {
        index: [(keys[row : row + 1], values[row : row + 1]) for keys, values in added]
        for index, added in updates.items()
    }


class TensorSpec(NamedTuple):
    """Describes a state, or one token's keys or values."""

    shape: tuple[int, ...]
    dtype: Any
    device: Any

    @classmethod
    def of(cls, tensor: Tensor) -> TensorSpec:
        return cls(tuple(tensor.shape), tensor.dtype, tensor.device)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * int(self.dtype.itemsize)

    def empty(self, *tokens: int) -> Tensor:
        return torch.empty((*tokens, *self.shape), dtype=self.dtype, device=self.device)

    def zeros(self, *tokens: int) -> Tensor:
        return self.empty(*tokens).zero_()


@dataclass
class Blocks:
    """The attention layers that have one window, or none."""

    window_tokens: int | None
    layers: list[int]
    specs: list[TensorSpec]  # two for each layer

    def describe(self, block_tokens: int) -> dict[str, Any]:
        size = block_tokens * sum(spec.bytes for spec in self.specs)
        group = {"kind": "attention", "block_tokens": block_tokens, "bytes": size}
        if self.window_tokens is not None:
            group |= {"kind": "window", "window_tokens": self.window_tokens}
        return group

    def extract(self, cache: DynamicCache, updates: Updates) -> list[Tensor]:
        """The tokens of all the updates, which have one row."""
        runs = (run for index in self.layers for run in zip(*updates[index], strict=True))
        return [(torch.cat(run, dim=1) if len(run) > 1 else run[0])[0] for run in runs]

    def current(self, cache: DynamicCache) -> list[Tensor]:
        """The tokens that a cache of one row still has."""
        layers = (cache.layers[index] for index in self.layers)
        return [one[0].transpose(0, 1) for layer in layers for one in (layer.keys, layer.values)]

    def empty(self, tokens: int) -> list[Tensor]:
        return [spec.empty(tokens) for spec in self.specs]

    def objects(self, tensors: Sequence[Tensor], block_tokens: int) -> list[Sequence[Tensor]]:
        return list(zip(*(tensor.split(block_tokens) for tensor in tensors), strict=True))

    def restore(self, cache: DynamicCache, tensors: Sequence[Tensor], end_token: int) -> None:
        self._fill(cache, [tensor[None] for tensor in tensors], end_token)

    def restore_rows(self, cache: DynamicCache, rows: Sequence[list[Tensor]], column: int) -> None:
        """Empties `rows`, which have what `current` returns. Each is padded on the left."""
        width, tensors = min(column, self.window_tokens or column), []
        for spec in self.specs:
            tensors.append(spec.zeros(len(rows), width))
            for padded, row in zip(tensors[-1], rows, strict=True):
                if row:
                    own = row.pop(0)
                    padded[width - len(own) :] = own
        self._fill(cache, tensors, column)

    def _fill(self, cache: DynamicCache, tensors: Sequence[Tensor], end_token: int) -> None:
        views = [tensor.transpose(1, 2) for tensor in tensors]
        for index, keys, values in zip(self.layers, views[::2], views[1::2], strict=True):
            layer = cache.layers[index]
            if self.window_tokens is None:
                # update() would copy them, and the model's next one does so anyway.
                layer.lazy_initialization(keys, values)
                layer.keys, layer.values = keys, values
            else:
                layer.update(keys, values)
                layer.cumulative_length = end_token


@dataclass
class Snapshots:
    """The states of all recurrent layers."""

    slots: list[tuple[int, str, int]]  # the layer, one of STATE_KINDS, and the state's number
    specs: list[TensorSpec]

    def describe(self, block_tokens: int) -> dict[str, Any]:
        size = sum(spec.bytes for spec in self.specs)
        return {"kind": "recurrent", "block_tokens": block_tokens, "bytes": size}

    def extract(self, cache: DynamicCache, updates: Updates) -> list[Tensor]:
        return self.copy_row(cache, 0)

    def copy_row(self, cache: DynamicCache, row: int) -> list[Tensor]:
        """Copies, because the model overwrites its states while they are being saved."""
        return [_copy(state[row : row + 1]) for state in self.current(cache)]

    def current(self, cache: DynamicCache) -> list[Tensor]:
        return [getattr(cache.layers[index], kind)[n] for index, kind, n in self.slots]

    def empty(self, tokens: int) -> list[Tensor]:
        return [spec.empty() for spec in self.specs]

    def objects(self, tensors: Sequence[Tensor], block_tokens: int) -> list[Sequence[Tensor]]:
        return [tensors]

    def restore(self, cache: DynamicCache, tensors: Sequence[Tensor], end_token: int) -> None:
        for (index, kind, number), state in zip(self.slots, tensors, strict=True):
            layer = cache.layers[index]
            if kind == "recurrent_states":
                layer.update_recurrent_state(state, number)
                continue
            layer.update_conv_state(state, number)
            if hasattr(layer, "cumulative_length_linear"):
                layer.cumulative_length_linear.fill_(end_token)

    def restore_rows(self, cache: DynamicCache, rows: Sequence[list[Tensor]], column: int) -> None:
        """Empties `rows`, which have what `current` returns. A state starts as zeros."""
        states = [
            torch.cat([row.pop(0) if row else spec.zeros() for row in rows]) for spec in self.specs
        ]
        self.restore(cache, states, column)


Group: TypeAlias = Blocks | Snapshots


def devices_of(groups: Sequence[Group]) -> set[Any]:
    return {spec.device for group in groups for spec in group.specs}


def is_bf16(group: Group) -> bool:
    return all(spec.dtype == torch.bfloat16 for spec in group.specs)


def groups_of(cache: DynamicCache, updates: Updates) -> list[Group]:
    """Learns the groups from a cache that the model has just filled."""
    by_window: dict[int | None, Blocks] = {}
    for index, (added, *_) in sorted(updates.items()):
        window = getattr(cache.layers[index], "sliding_window", None)
        blocks = by_window.setdefault(window, Blocks(window, [], []))
        blocks.layers.append(index)
        blocks.specs += [TensorSpec.of(tensor[0, 0]) for tensor in added]
    snapshots = Snapshots([], [])
    for index, layer in enumerate(cache.layers):
        for kind in STATE_KINDS:
            for number, state in getattr(layer, kind, {}).items():
                if state is not None:
                    snapshots.slots.append((index, kind, number))
                    snapshots.specs.append(TensorSpec.of(state))
    return [*by_window.values(), *([snapshots] if snapshots.slots else [])]
