"""Runs a model over a piece of a prompt."""

import inspect
from typing import Any, TypeAlias

import torch
import transformers

from .._status import Error, Status

Tensor: TypeAlias = Any
DynamicCache: TypeAlias = Any

# transformers has been renaming the argument.
_CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params")


class UnsupportedModelError(Error):
    """The model cannot be resumed rightly. The message names it and says why."""


class Model:
    def __init__(self, module: Any) -> None:
        if not isinstance(module, transformers.PreTrainedModel):
            raise TypeError(f"{type(module).__name__} is not a PreTrainedModel of transformers")
        self.module = module
        self._arguments = inspect.signature(module.forward).parameters
        self.cache_argument = next((n for n in _CACHE_ARGUMENTS if n in self._arguments), "")

    def refusal(self, reason: str) -> UnsupportedModelError:
        return UnsupportedModelError(
            f"{type(self.module).__name__} cannot be resumed with transformers "
            f"{transformers.__version__}: {reason}",
            Status.UNSUPPORTED,
        )

    def new_cache(self) -> DynamicCache:
        return transformers.DynamicCache(config=self.module.config)

    def positions(self, start: int, end: int) -> dict[str, Tensor]:
        """Left to themselves, some models count from 0 again or add an earlier image's offset."""
        if "position_ids" not in self._arguments:
            return {}
        return {"position_ids": torch.arange(start, end, device=self.module.device)[None]}

    def run(self, cache: DynamicCache, tokens: Tensor, start: int, end: int) -> Tensor:
        """Takes the cache from token `start` to `end`, and returns the last token's logits."""
        arguments = {self.cache_argument: cache, "use_cache": True, **self.positions(start, end)}
        if "logits_to_keep" in self._arguments:
            arguments["logits_to_keep"] = 1
        with torch.no_grad():
            piece = tokens[:, start:end].to(self.module.device)
            return self.module(input_ids=piece, return_dict=True, **arguments).logits[0, -1]
