"""The public calls. They decide whether a call can use the store, and else pass it to the model."""

from __future__ import annotations

import atexit
import functools
import itertools
import logging
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from .. import ArgumentError, Cache, Error
from ..connector import Layout, Options
from ._adapters import Adapter, Adapters
from ._call import Call, Plan, Row
from ._fork import PerProcess
from ._generated import Generated
from ._groups import is_bf16
from ._identity import CHANGED_WEIGHTS, Identity
from ._interceptor import Generate, Interceptor
from ._model import DynamicCache, Model, Tensor, unwrap
from ._peft import base_state
from ._prefix_store import Counts, Prefix, PrefixStore, Prompt
from ._probe import probe, resumes_with_padding
from ._requests import Bypass, Request
from ._weights_check import WeightsCheck

_log = logging.getLogger("cairnkv")


def enable(model: Any, address: str | None = None, **options: Any) -> PrefixCache:
    """Makes `model.generate`, and so any pipeline of this model, use a new `PrefixCache`.

    It takes that class's arguments, and replaces the cache of an earlier `enable`. The end of the
    program waits for the saves.
    """
    prefixes = PrefixCache(model, address, **options)
    Interceptor.install(unwrap(model)).handler = prefixes._handle
    # finalize's own exit handler may come after cairnkv's, which cancels all transfers.
    atexit.register(weakref.finalize(prefixes, _finish_saves, prefixes._stores))
    return prefixes


def _finish_saves(stores: PerProcess[PrefixStore]) -> None:
    if store := stores.get_if_made():
        store.wait_for_puts()


def disable(model: Any) -> None:
    """Gives the model its own `generate` back. It does nothing if the cache is not enabled."""
    if interceptor := Interceptor.find(unwrap(model)):
        interceptor.remove()


class PrefixCache:
    """Keeps the prompts of one model in Cairn. Call its `generate` in place of the model's, or
    let `enable` make it. The model may be a PeftModel.

    `address` and `timeout` are those of `cairnkv.connect()`; the server need not be up. Prefixes
    are multiples of `block_tokens`. A prefill stops and saves every `snapshot_tokens`.
    `weights_id` replaces the SHA-256 of the weights. Weights that cannot be read need it.
    `pack` stores bf16 values in about 12 bits each, without loss. `save_generated` also stores
    the tokens that the model generates, for the next turn of a chat.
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
        save_generated: bool = False,
    ) -> None:
        for name, value in {"pack": pack, "save_generated": save_generated}.items():
            if not isinstance(value, bool):
                raise ArgumentError(f"{name} is {value!r}; expected True or False")
        if not 0 < block_tokens <= snapshot_tokens or snapshot_tokens % block_tokens:
            raise ArgumentError(
                f"snapshot_tokens is {snapshot_tokens} and block_tokens {block_tokens}; "
                "expected a positive number and a multiple of it"
            )
        self._outer, module = model, unwrap(model)
        self._model = Model(module)
        self._check_mode()
        if model is not module and any(c.is_prompt_learning for c in model.peft_config.values()):
            raise self._model.refusal("its adapter adds virtual tokens before the prompt")
        # Before the trial: on a CPU, bitsandbytes unpacks its weights for a state dict, and packs
        # them again in the next forward pass, which would then look like a change.
        state = base_state(module) if weights_id is None else {}
        groups = probe(self._model)
        self._plan = Plan(self._model, groups, block_tokens, snapshot_tokens)
        self._save_generated = save_generated
        self._resumes_with_padding: bool | None = None  # the first padded batch finds out
        self._identity = Identity(self._model, weights_id, state)
        self._adapters = Adapters()
        self._logged_reasons: set[str] = set()
        description = {
            "name": module.config.model_type or type(module).__name__,
            "identity": self._identity.fields | {"chain_scheme": "cairnkv", "reserved_tokens": 1},
            "unit_tokens": block_tokens,
            "groups": [group.describe(block_tokens) for group in groups],
        }
        layout = Layout(description)
        if pack:
            layout = layout.packed([is_bf16(group) for group in groups])
        options = Options(address, lookup_timeout=timeout, transfer_timeout=timeout)
        self._stores = PerProcess(lambda: PrefixStore(options, layout, groups))

    @property
    def _store(self) -> PrefixStore:
        return self._stores.get()

    @property
    def cache(self) -> Cache:
        """The open layout of the model with its active adapters, for its `fingerprint`, `keys()`
        or `purge()`. If those adapters cannot be cached, it is that of the model alone."""
        self._identity.bypass_reason()  # finds adapters that were loaded since the last call
        try:
            (adapter,) = self._adapters.of_rows(self._identity.wrappers, 1, 1)
        except Bypass:
            return self._store.cache
        return self._store.cache_of(adapter.digest)

    @property
    def counts(self) -> Counts:
        return self._store.counts()

    def generate(
        self, inputs: Tensor = None, *, salt: bytes | str | None = None, **arguments: Any
    ) -> Any:
        """Takes and returns what the model's `generate` does. Only equal salts share prefixes.

        A call that cannot use the store, as with images or a hook, goes to the model as it is.
        """
        self._check_mode()
        given = () if inputs is None else (inputs,)
        handler = functools.partial(self._handle, salt=salt)
        if self._outer is self._model.module:
            return handler(self._model.own_generate, given, arguments)
        Interceptor.install(self._model.module)
        return self._outer.generate(*given, **arguments, cairn_handler=handler)

    def _handle(
        self,
        own: Generate,
        given: Sequence[Any],
        named: Mapping[str, Any],
        salt: bytes | str | None = None,
    ) -> Any:
        named = dict(named)
        salt = named.pop("salt", salt)
        try:
            request = Request(self._model.module, given, named)
            rows = self._rows(request.tokens, request.padding, request.copies, salt)
            # Prompts without a whole block have nothing to restore, and are faster in one batch.
            if self._save_generated or any(row.end_token for row in rows):
                return self._generate(request, rows)
        except Bypass as reason:
            self._note_bypass(str(reason))
        # Outside the `except`, so that the model's own errors do not mention the bypass.
        return own(*given, **named)

    def _generate(self, request: Request, rows: Sequence[Row]) -> Any:
        with WeightsCheck(self._identity, self._store, (row.adapter for row in rows)) as check:
            call = Call(self._plan, self._store, check)
            cache = call.prefill_batch(request, rows)
            check.start_saves()
            if call.is_restored and not request.is_repeatable:
                self._confirm_weights(call, check)  # before a callback sees any token
            generated = None
            if self._save_generated and not request.has_beams:
                generated = Generated(request, cache, self._plan.groups, self._plan.block_tokens)
            output = call.decode(request, cache, generated)
            self._confirm_weights(call, check)
            if generated:
                call.save_answers(rows, generated)
            return output

    def prefill(self, input_ids: Tensor, *, salt: bytes | str | None = None) -> DynamicCache:
        """A cache of one unpadded prompt, up to the last boundary before its last token."""
        if input_ids.ndim != 2 or len(input_ids) != 1 or input_ids.numel() == 0:
            raise ArgumentError(f"input_ids is {list(input_ids.shape)}; expected [1, tokens]")
        self._check_mode()
        try:
            (row,) = self._rows(input_ids, [0], 1, salt)
            with WeightsCheck(self._identity, self._store, [row.adapter]) as check:
                call = Call(self._plan, self._store, check)
                cache = call.prefill(row)
                check.start_saves()
                self._confirm_weights(call, check)
                return cache
        except Bypass as reason:
            self._note_bypass(str(reason))
        cache, block_tokens = self._model.new_cache(), self._plan.block_tokens
        end_token = (input_ids.shape[1] - 1) // block_tokens * block_tokens
        ends = self._plan.chunk_ends(Prefix(), end_token)
        if self._outer is not self._model.module:
            ends = ends[-1:]  # an adapter that cannot be cached may need to see all the tokens
        for start, stop in itertools.pairwise([0, *ends]):
            self._model.run(cache, input_ids, start, stop, self._outer)
        return cache

    def _rows(
        self, tokens: Tensor, padding: Sequence[int], copies: int, salt: bytes | str | None
    ) -> list[Row]:
        """Raises `Bypass` if the model, as it is now, cannot use the store for these prompts."""
        if self._model.module.training:
            raise Bypass("a model in training mode")
        if reason := self._identity.bypass_reason():
            raise Bypass(reason)
        adapters = self._adapters.of_rows(self._identity.wrappers, len(tokens), copies)
        if any(padding):
            self._check_padding(adapters[0])
        rows = [
            self._row(row[None, skipped:], adapter, salt)
            for row, skipped, adapter in zip(tokens, padding, adapters, strict=True)
        ]
        self._store.counters.add("prompt_tokens", amount=tokens.numel() - sum(padding))
        return rows

    def _row(self, tokens: Tensor, adapter: Adapter, salt: bytes | str | None) -> Row:
        try:
            cache = self._store.cache_of(adapter.digest)
        except Error as error:
            raise Bypass(f"an adapter whose layout cannot be opened ({error.status})") from None
        chain = cache.chain(tokens[0, :-1], salt=salt)
        prompt = Prompt(adapter.digest, cache, chain)
        return Row(tokens, adapter, salt, prompt, len(chain) * self._plan.block_tokens)

    def _check_padding(self, adapter: Adapter) -> None:
        if self._resumes_with_padding is None:
            with adapter.applied():
                self._resumes_with_padding = resumes_with_padding(self._model, self._plan.groups)
        if not self._resumes_with_padding:
            raise Bypass("padding, which may change what this model computes")

    def _confirm_weights(self, call: Call, check: WeightsCheck) -> None:
        """Raises `Bypass` if the call has resumed from the cache of other weights."""
        if call.is_restored and not check.has_begun:
            check.begin()
        if not check.wait():
            if call.is_restored:
                raise Bypass(CHANGED_WEIGHTS)
            self._note_bypass(CHANGED_WEIGHTS)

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
        """Undoes `enable`, and waits for the saves, which the end of the process would cancel."""
        interceptor = Interceptor.find(self._model.module)
        if interceptor and interceptor.handler in (None, self._handle):
            interceptor.remove()
        try:
            self.wait()
        finally:
            self._store.cache.client.close()

    def __enter__(self) -> PrefixCache:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
