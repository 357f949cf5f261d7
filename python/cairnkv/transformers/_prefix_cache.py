"""Restores a prompt's longest stored prefix, computes the rest, and saves it."""

from __future__ import annotations

import itertools
import logging
from typing import Any

import torch

from .. import ArgumentError, Cache, Error
from ..connector import Layout, Options
from ._fork import PerProcess
from ._groups import Snapshots, is_bf16, recording
from ._identity import CHANGED_WEIGHTS, Identity
from ._model import DynamicCache, Model, Tensor
from ._prefix_store import Counts, Prefix, PrefixStore
from ._probe import probe
from ._requests import Request
from ._weights_check import WeightsCheck

_log = logging.getLogger("cairnkv")


class PrefixCache:
    """Keeps the prompts of one model in Cairn. Call its `generate` in place of the model's.

    `address` and `timeout` are those of `cairnkv.connect()`; the server need not be up. Prefixes
    are multiples of `block_tokens`. A prefill stops and saves every `snapshot_tokens`.
    `weights_id` replaces the SHA-256 of the weights. Weights that cannot be read need it.
    `pack` stores bf16 values in about 12 bits each, without loss.
    """

    def __init__(
        self,
        model: Any,
        address: str | None = None,
        *,
        weights_id: str | None = None,
        block_tokens: int = 64,
        snapshot_tokens: int = 1024,
        timeout: float = 10.0,
        pack: bool = False,
    ) -> None:
        if not isinstance(pack, bool):
            raise ArgumentError(f"pack is {pack!r}; expected True or False")
        if not 0 < block_tokens <= snapshot_tokens or snapshot_tokens % block_tokens:
            raise ArgumentError(
                f"snapshot_tokens is {snapshot_tokens} and block_tokens {block_tokens}; "
                "expected a positive number and a multiple of it"
            )
        self._model = Model(model)
        self._check_mode()
        self._block_tokens, self._snapshot_tokens = block_tokens, snapshot_tokens
        self._groups = probe(self._model)
        self._identity = Identity(self._model, weights_id)
        self._logged_reasons: set[str] = set()
        description = {
            "name": model.config.model_type or type(model).__name__,
            "identity": self._identity.fields,
            "unit_tokens": block_tokens,
            "groups": [group.describe(block_tokens) for group in self._groups],
        }
        groups, layout = self._groups, Layout(description)
        if pack:
            layout = layout.packed([is_bf16(group) for group in groups])
        options = Options(address, lookup_timeout=timeout, transfer_timeout=timeout)
        self._stores = PerProcess(lambda: PrefixStore(options, layout, groups))

    @property
    def _store(self) -> PrefixStore:
        return self._stores.get()

    @property
    def cache(self) -> Cache:
        """The model's open layout, for its `fingerprint`, `keys()` or `purge()`."""
        return self._store.cache

    @property
    def counts(self) -> Counts:
        return self._store.counts()

    def generate(
        self, inputs: Tensor = None, *, salt: bytes | str | None = None, **arguments: Any
    ) -> Any:
        """Takes and returns what the model's `generate` does. Only equal salts share prefixes.

        A call that cannot use the store, as with images or a hook, goes to the model as it is.
        """
        module = self._model.module
        tokens = arguments.pop("input_ids", None) if inputs is None else inputs
        request = Request(module, tokens, arguments)
        if reason := request.bypass_reason() or self._model_bypass_reason():
            self._note_bypass(reason)
            return module.generate(tokens, **arguments)

        with WeightsCheck(self._identity, self._store) as check:
            cache, is_restored = self._prefill(tokens, salt, check)
            output = self._continue(cache, tokens, request, arguments)
            if self._is_valid(check, is_restored):
                return output
        if not request.is_repeatable:
            raise Error(
                "the weights were written to, and this call has resumed from the old weights' "
                "cache; discard its tokens and repeat it, which will bypass the store"
            )
        return module.generate(tokens, **arguments)

    def prefill(self, input_ids: Tensor, *, salt: bytes | str | None = None) -> DynamicCache:
        """A cache of one unpadded prompt, up to the last boundary before its last token."""
        if input_ids.ndim != 2 or len(input_ids) != 1 or input_ids.numel() == 0:
            raise ArgumentError(f"input_ids is {list(input_ids.shape)}; expected [1, tokens]")
        if reason := self._model_bypass_reason():
            self._note_bypass(reason)
        else:
            with WeightsCheck(self._identity, self._store) as check:
                cache, is_restored = self._prefill(input_ids, salt, check)
                if self._is_valid(check, is_restored):
                    return cache
        cache = self._model.new_cache()
        end_token = (input_ids.shape[1] - 1) // self._block_tokens * self._block_tokens
        for start, stop in itertools.pairwise([0, *self._chunk_ends(Prefix(), end_token)]):
            self._model.run(cache, input_ids, start, stop)
        return cache

    def _prefill(
        self, input_ids: Tensor, salt: bytes | str | None, check: WeightsCheck
    ) -> tuple[DynamicCache, bool]:
        """The cache, and whether any of it came from the store."""
        # The last token is always computed, since its logits are not stored.
        chain = self.cache.chain(input_ids[0, :-1], salt=salt)
        prefix = self._store.load(chain) if chain else Prefix()
        self._store.counters.add("prompt_tokens", amount=input_ids.shape[1])
        self._store.counters.add("loaded_tokens", amount=prefix.tokens)

        cache = self._model.new_cache()
        if prefix.tokens:
            for group, tensors in zip(self._groups, prefix.tensors, strict=True):
                group.restore(cache, tensors, prefix.tokens)
        restored, ends = prefix.tokens, self._chunk_ends(prefix, len(chain) * self._block_tokens)
        del prefix  # or its tensors would outlive the cache's use of them
        for start, stop in itertools.pairwise([restored, *ends]):
            with recording(cache) as updates:
                self._model.run(cache, input_ids, start, stop)
            check.defer_save(chain, [group.extract(cache, updates) for group in self._groups], stop)
        check.start_saves()
        return cache, restored > 0

    def _continue(
        self, cache: DynamicCache, tokens: Tensor, request: Request, arguments: dict[str, Any]
    ) -> Any:
        if request.sequences > 1:
            cache.reorder_cache(torch.zeros(request.sequences, dtype=torch.long))
        if request.is_chunked:
            # At most a block is left, and older releases would compute the cached tokens again.
            arguments = {**arguments, "prefill_chunk_size": None}
        try:
            return self._model.generate(cache, tokens, arguments)
        finally:
            self._store.collect_saves()

    def _is_valid(self, check: WeightsCheck, is_restored: bool) -> bool:
        """False if the call has resumed from the cache of other weights than the model's."""
        if is_restored and not check.has_begun:
            check.begin()
        if check.wait():
            return True
        self._note_bypass(CHANGED_WEIGHTS)
        return not is_restored

    def _model_bypass_reason(self) -> str | None:
        self._check_mode()
        return self._identity.bypass_reason()

    def _chunk_ends(self, prefix: Prefix, end_token: int) -> list[int]:
        ends = {*range(0, end_token, self._snapshot_tokens), end_token}
        if isinstance(self._groups[-1], Snapshots):
            # Two prompts fork there, so a third is likely to.
            ends.add(prefix.fork_tokens)
        return sorted(stop for stop in ends if stop > prefix.tokens)

    def _check_mode(self) -> None:
        if self._model.module.training:
            raise ArgumentError("the model is in training mode; call model.eval() first")

    def _note_bypass(self, reason: str) -> None:
        self._store.counters.add("bypassed_calls")
        if reason not in self._logged_reasons:
            self._logged_reasons.add(reason)
            _log.warning("the prefix cache is bypassed for calls with %s", reason)

    def wait(self) -> None:
        """Returns once the saves begun so far have succeeded or failed."""
        self._store.wait()

    def flush(self, *, timeout: float | None = None) -> None:
        """Returns once the saves begun so far are durable, and else raises `cairnkv.Error`."""
        self._store.flush(timeout)

    def close(self) -> None:
        """Waits for the saves, which the end of the process would cancel."""
        try:
            self.wait()
        finally:
            self.cache.client.close()

    def __enter__(self) -> PrefixCache:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
