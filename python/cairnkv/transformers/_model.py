"""Runs a model over a piece of a prompt."""

from __future__ import annotations

import copy
import inspect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import torch
import transformers

from .._status import Error, Status
from ._interceptor import Generate, Interceptor
from ._peft import is_from_peft

Tensor: TypeAlias = Any
DynamicCache: TypeAlias = Any

_OLDEST_RELEASE, _NEXT_MAJOR_RELEASE = (5, 17), (6, 0)
# transformers has been renaming the argument.
_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")


class UnsupportedModelError(Error):
    """The model cannot be resumed correctly. The message names it and says why."""


def unwrap(model: Any) -> Any:
    """The transformers model itself, which may be inside a PeftModel."""
    inside = (
        model.modules() if is_from_peft(model) and isinstance(model, torch.nn.Module) else [model]
    )
    for module in inside:
        if isinstance(module, transformers.PreTrainedModel):
            return module
    raise TypeError(f"{type(model).__name__} is not a PreTrainedModel of transformers")


class Model:
    def __init__(self, module: Any) -> None:
        self.module = module
        release = tuple(int(part) for part in transformers.__version__.split(".")[:2])
        if not _OLDEST_RELEASE <= release < _NEXT_MAJOR_RELEASE:
            raise self.refusal("cairnkv needs another release; pip install 'transformers>=5.17,<6'")
        self._arguments = inspect.signature(module.forward).parameters
        self.takes_positions = "position_ids" in self._arguments
        self.cache_argument = next((n for n in _CACHE_ARGUMENTS if n in self._arguments), "")

    def refusal(self, reason: str) -> UnsupportedModelError:
        return UnsupportedModelError(
            f"{type(self.module).__name__} cannot be resumed with transformers "
            f"{transformers.__version__}: {reason}",
            Status.UNSUPPORTED,
        )

    def devices(self) -> Iterator[Any]:
        """The device of each weight and buffer, except offloaded ones, which are on `meta`."""
        tensors = itertools.chain(self.module.parameters(), self.module.buffers())
        return (tensor.device for tensor in tensors if not tensor.is_meta)

    @property
    def device(self) -> Any:
        """Where the inputs go."""
        return next(self.devices(), torch.device("cpu"))

    def with_default_options(self) -> Model:
        """The same weights, without the checkpoint's options for generate()."""
        module = copy.copy(self.module)
        module.generation_config = transformers.GenerationConfig()
        vars(module).pop("generate", None)  # it would be bound to the original
        return Model(module)

    def new_cache(self) -> DynamicCache:
        return transformers.DynamicCache(config=self.module.config)

    @property
    def own_generate(self) -> Generate:
        """The model's generate(), without the cache that `enable` may have put before it."""
        generate: Generate = self.module.generate
        return generate.own if isinstance(generate, Interceptor) else generate

    def _positions(self, positions: Tensor) -> dict[str, Tensor]:
        """Left to themselves, some models count from 0 again or add an earlier image's offset."""
        if not self.takes_positions:
            return {}
        return {"position_ids": positions.to(self.device)}

    def run(
        self, cache: DynamicCache, tokens: Tensor, start: int, end: int, outer: Any = None
    ) -> Tensor:
        """Takes the cache from token `start` to `end`, and returns the last token's logits.
        `outer` is a PeftModel to call in place of the model inside it."""
        positions = self._positions(torch.arange(start, end)[None])
        arguments = {self.cache_argument: cache, "use_cache": True, **positions}
        if "logits_to_keep" in self._arguments:
            arguments["logits_to_keep"] = 1
        with torch.no_grad():
            piece = tokens[:, start:end].to(self.device)
            module = self.module if outer is None else outer
            return module(input_ids=piece, return_dict=True, **arguments).logits[0, -1]

    def generate(
        self, cache: DynamicCache, tokens: Tensor, mask: Tensor, arguments: Mapping[str, Any]
    ) -> Any:
        """Calls the model's own generate() with a cache that covers a prefix of `tokens`."""
        # Given positions, a vision model keeps an earlier image's offset, and would add it to those
        # of a later call that continues from this cache.
        for module in (self.module, self.module.base_model):
            if vars(module).get("rope_deltas") is not None:
                module.rope_deltas = None
        positions = self._positions((mask.long().cumsum(1) - 1).clamp(min=0))
        resuming = {self.cache_argument: cache, "attention_mask": mask, **positions}
        return self.own_generate(tokens, **{**arguments, **resuming})
