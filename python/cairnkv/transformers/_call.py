"""Serves one call: restores each prompt's longest stored prefix, computes the rest, saves it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import transformers

from ._adapters import Adapter
from ._batches import join
from ._generated import Generated
from ._groups import Group, Snapshots, Updates, recording
from ._model import DynamicCache, Model, Tensor
from ._prefix_store import Prefix, PrefixStore, Prompt, Save
from ._requests import Request
from ._weights_check import WeightsCheck


class Plan(NamedTuple):
    """What is the same for every call of a `PrefixCache`."""

    model: Model
    groups: Sequence[Group]
    block_tokens: int
    snapshot_tokens: int

    def chunk_ends(self, prefix: Prefix, end_token: int) -> list[int]:
        ends = {*range(0, end_token, self.snapshot_tokens), end_token}
        if isinstance(self.groups[-1], Snapshots):
            # Two prompts fork there, so a third is likely to.
            ends.add(prefix.fork_tokens)
        return sorted(stop for stop in ends if stop > prefix.tokens)


@dataclasses.dataclass
class Row:
    tokens: Tensor  # [1, tokens], without padding
    adapter: Adapter
    salt: bytes | str | None
    prompt: Prompt  # up to `end_token`
    end_token: int  # the last boundary before the last token, whose logits are not stored
    head: Updates = dataclasses.field(default_factory=dict)  # computed alone after `end_token`


class Call:
    def __init__(self, plan: Plan, store: PrefixStore, check: WeightsCheck) -> None:
        self._plan, self._store, self._check = plan, store, check
        self.is_restored = False  # whether any of the cache has come from the store

    def prefill(self, row: Row) -> DynamicCache:
        """The row's cache up to its `end_token`."""
        model, groups = self._plan.model, self._plan.groups
        prefix = self._store.load(row.prompt) if row.end_token else Prefix()
        self._store.counters.add("loaded_tokens", amount=prefix.tokens)

        cache = model.new_cache()
        if prefix.tokens:
            self.is_restored = True
            for group, tensors in zip(groups, prefix.tensors, strict=True):
                group.restore(cache, tensors, prefix.tokens)
        stops = [prefix.tokens, *self._plan.chunk_ends(prefix, row.end_token)]
        del prefix  # or its tensors would outlive the cache's use of them
        for start, stop in itertools.pairwise(stops):
            updates = self._run(cache, row, start, stop)
            computed = [group.extract(cache, updates) for group in groups]
            self._check.defer_save(Save(row.prompt, computed, stop))
        return cache

    def _run(self, cache: DynamicCache, row: Row, start: int, stop: int) -> Updates:
        with row.adapter.applied(), recording(cache) as updates:
            self._plan.model.run(cache, row.tokens, start, stop)
        return updates

    def prefill_batch(self, request: Request, rows: Sequence[Row]) -> DynamicCache:
        """The cache of all sequences, up to the first column at which every row has resumed."""
        if request.padding == [0]:
            cache = self.prefill(rows[0])
        else:
            tokens_left = min(row.tokens.shape[1] - row.end_token for row in rows)
            caches = [self._prefill_to(row, row.tokens.shape[1] - tokens_left) for row in rows]
            column = request.tokens.shape[1] - tokens_left
            cache = join(self._plan.model, self._plan.groups, caches, column)
        if request.copies > 1:
            cache.reorder_cache(torch.arange(len(rows)).repeat_interleave(request.copies))
        return cache

    def _prefill_to(self, row: Row, stop: int) -> DynamicCache | None:
        cache = self.prefill(row)
        if stop > row.end_token:
            row.head = self._run(cache, row, row.end_token, stop)
        return cache if stop else None

    def decode(self, request: Request, cache: DynamicCache, generated: Generated | None) -> Any:
        model, arguments = self._plan.model, dict(request.arguments)
        if request.is_chunked:
            # At most a block is left, and older releases would compute the cached tokens again.
            arguments["prefill_chunk_size"] = None
        try:
            if generated is None:
                return model.generate(cache, request.tokens, request.mask, arguments)
            criteria = [*(arguments.get("stopping_criteria") or ()), generated]
            arguments["stopping_criteria"] = transformers.StoppingCriteriaList(criteria)
            with generated.recording():
                return model.generate(cache, request.tokens, request.mask, arguments)
        finally:
            self._store.collect_saves()

    def save_answers(self, rows: Sequence[Row], generated: Generated) -> None:
        for answer in generated.answers():
            row = rows[answer.row]
            chain = row.prompt.cache.chain(answer.tokens, salt=row.salt)
            tensors = generated.tensors(answer, row.head, row.end_token)
            prompt = row.prompt._replace(chain=chain)
            self._check.defer_save(Save(prompt, tensors, len(answer.tokens)))
        self._check.start_saves()
        self._check.wait()
