"""Decides whether a call of generate() can resume from a cache that depends on its tokens alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ._model import Tensor

# Any other argument that is no generation option may change what the prompt's cache holds.
_CALLBACKS = ("logits_processor", "prefix_allowed_tokens_fn", "stopping_criteria", "streamer")
_CACHE_NEUTRAL = {"attention_mask", "tokenizer", *_CALLBACKS}
_MODES = {"greedy_search", "sample", "beam_search", "beam_sample"}
_POSITIONAL = ("inputs", "generation_config", "logits_processor", "stopping_criteria")
# Each needs a cache of another class, the whole prompt's outputs, or other tokens.
_UNSUPPORTED_OPTIONS = (
    "cache_implementation",
    "is_assistant",
    "output_attentions",
    "output_hidden_states",
    "token_healing",
)


class Bypass(Exception):
    """The call must go to the model unchanged. The message completes "calls with ..."."""


class Request:
    """One call's arguments. The constructor raises `Bypass` if the call cannot use the store."""

    def __init__(self, module: Any, given: Sequence[Any], named: Mapping[str, Any]) -> None:
        self.arguments = dict(zip(_POSITIONAL, given, strict=False), **named)  # without the tokens
        if len(self.arguments) != len(given) + len(named):
            raise Bypass("these positional arguments")
        name = "input_ids" if self.arguments.get("inputs") is None else "inputs"
        self.tokens: Tensor = self.arguments.pop(name, None)
        self.arguments.pop("inputs", None)
        options = dict(self.arguments)
        # Only this knows how generate() merges the call's options, the model's and the defaults.
        self._options, self._others = module._prepare_generation_config(
            options.pop("generation_config", None), **options
        )
        self._check_options()
        self.mask = self._attention_mask()
        self.padding: list[int] = (self.mask == 0).sum(1).tolist()  # of each row, in tokens

    @property
    def copies(self) -> int:
        """How many sequences generate() makes of each prompt."""
        return int(max(self._options.num_beams, self._options.num_return_sequences))

    @property
    def has_beams(self) -> bool:
        return bool(self._options.num_beams > 1)

    @property
    def is_chunked(self) -> bool:
        return self._options.prefill_chunk_size is not None

    @property
    def is_repeatable(self) -> bool:
        """The caller's own objects may remember the tokens that they have seen."""
        return all(self._others.get(name) is None for name in _CALLBACKS)

    @property
    def end_tokens(self) -> set[int]:
        """A sequence that has one of these among its new tokens has finished."""
        return _token_set(self._options.eos_token_id) | _token_set(self._options.pad_token_id)

    def _check_options(self) -> None:
        for name, value in self._others.items():
            is_default = value is None or (name == "synced_gpus" and not value)
            if not is_default and name not in _CACHE_NEUTRAL:
                raise Bypass(name)
        for name in _UNSUPPORTED_OPTIONS:
            if getattr(self._options, name, None):
                raise Bypass(name)
        if not self._options.use_cache:
            raise Bypass("use_cache=False")
        if (mode := self._options.get_generation_mode().value) not in _MODES:
            raise Bypass(mode)

    def _attention_mask(self) -> Tensor:
        tokens, mask = self.tokens, self._others.get("attention_mask")
        is_matrix = isinstance(tokens, torch.Tensor) and tokens.ndim == 2 and tokens.numel() > 0
        if not is_matrix or tokens.dtype not in (torch.int32, torch.int64):
            raise Bypass("no input_ids")
        if mask is None:
            # generate() then hides the pad token, unless that also ends a sequence.
            pad, mask = _token_set(self._options.pad_token_id), torch.ones_like(tokens)
            if pad and not pad & _token_set(self._options.eos_token_id):
                mask = (tokens != pad.pop()).long()
        if not isinstance(mask, torch.Tensor) or mask.shape != tokens.shape:
            raise Bypass("an attention_mask that has another shape than input_ids")
        if not mask[:, -1].all() or not (mask == (mask != 0).cummax(1).values).all():
            raise Bypass("padding that is not on the left")
        return mask


def _token_set(ids: Any) -> set[int]:
    return set() if ids is None else set(torch.as_tensor(ids).flatten().tolist())
